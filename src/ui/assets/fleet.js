// The hub's resources as the server sends them, and arranged in a grid of clusters (rows) and AppSets (columns).

import { STATES } from "./dom.js";

/**
 * @typedef {keyof typeof STATES} State
 * @typedef {{namespace: string, name: string}} Named
 * @typedef {{state: State, reason?: string, message?: string}} Assessment
 * @typedef {{cluster?: string, clusterName?: string, targetNamespace?: string, drifted?: boolean}} Placement
 * @typedef {{set?: string, variant?: string, revision?: number, stage?: string}} Membership
 * @typedef {Named & Assessment & Placement & Membership} App
 * @typedef {{cluster: string, namespace?: string, app?: string, reason: string, message: string}} Failure
 * @typedef {{revision: number, phase: string, stage?: string, soakUntil?: string}} Rollout
 * @typedef {"targets" | "ready" | "failed" | "unreachable" | "wanted" | "synced" | "conflicting" | "ignored"} Count
 * @typedef {{name: string, targets: number, ready: number, failed: number, unreachable: number}} Stage
 * @typedef {{stages?: Stage[], rollout?: Rollout, failures?: Failure[], pendingApproval?: string, expiresAt?: string}} Progress
 * @typedef {{closed?: number, nextWindow?: string}} Windows
 * @typedef {Named & Assessment & Partial<Record<Count, number>> & Progress & Windows} AnySet
 * @typedef {"since" | "reason" | "message" | "retryDelay" | "server" | "serverVersion"} Fact
 * @typedef {Named & {secret: string, reachable?: boolean} & Partial<Record<Fact, string>>} Connection
 * @typedef {Assessment & Partial<App>} Target An App, or a failure that has kept an App from being created.
 * @typedef {{key: string, name: string, connection?: Connection, cells: Map<string, Target[]>}} Cluster
 * @typedef {{key: string, name: string, apps: App[]}} Column
 * @typedef {{clusters: Map<string, Cluster>, columns: Map<string, Column>}} Fleet
 */

/** The rows of each kind, by `namespace/name`. */
export const resources = {
  /** @type {Map<string, App>} */
  App: new Map(),
  /** @type {Map<string, AnySet>} */
  AppSet: new Map(),
  /** @type {Map<string, AnySet>} */
  SecretSet: new Map(),
  /** @type {Map<string, Connection>} */
  ClusterConnection: new Map(),
};

/** The column of the Apps that belong to no AppSet. */
const STANDALONE = "-";
const HUB = "hub";
const ORDER = /** @type {State[]} */ (Object.keys(STATES));
const collator = new Intl.Collator(undefined, { numeric: true });

/** @type {(a: {name?: string}, b: {name?: string}) => number} */
export const byName = (a, b) => collator.compare(a.name ?? "", b.name ?? "");

/** @param {State} state Lower is worse. */
export function rank(state) {
  return ORDER.indexOf(state);
}

/** @param {State[]} states */
export function worst(states) {
  return states.reduce((a, b) => rank(b) < rank(a) ? b : a, "ready");
}

/**
 * @param {boolean} qualified Whether names need their namespace.
 * @returns {Fleet}
 */
export function arrange(qualified) {
  /** @type {Fleet} */
  const { clusters, columns } = { clusters: new Map(), columns: new Map() };
  /** @param {string} key */
  const plain = (key) => key.slice(key.indexOf("/") + 1);
  /** @type {(key: string) => Cluster} */
  const clusterOf = (key) => {
    const cluster = clusters.get(key) ?? { key, name: plain(key), cells: new Map() };
    clusters.set(key, cluster);
    return cluster;
  };
  /** @type {(key: string) => Column} */
  const columnOf = (key) => {
    const column = columns.get(key) ??
      { key, name: key === STANDALONE ? "Other Apps" : qualified ? key : plain(key), apps: [] };
    columns.set(key, column);
    return column;
  };
  /** @type {(cluster: Cluster, column: string, target: Target) => void} */
  const addTarget = (cluster, column, target) => {
    if (!cluster.cells.get(column)?.push(target)) cluster.cells.set(column, [target]);
  };

  for (const connection of resources.ClusterConnection.values()) {
    const cluster = clusterOf(`${connection.namespace}/${connection.secret}`);
    // One Secret may hold several kubeconfigs.
    if (cluster.connection?.reachable !== false) cluster.connection = connection;
  }
  for (const app of resources.App.values()) {
    if (!app.cluster) continue;
    const [cluster, column] = [clusterOf(app.cluster), columnOf(app.set ? `${app.namespace}/${app.set}` : STANDALONE)];
    cluster.name = app.clusterName ?? cluster.name;
    column.apps.push(app);
    addTarget(cluster, column.key, app);
  }
  for (const [key, set] of resources.AppSet) {
    columnOf(key);
    for (const { cluster: name, namespace: targetNamespace, app, reason, message } of set.failures ?? []) {
      const existing = resources.App.get(`${set.namespace}/${app}`);
      if (existing?.reason === reason) continue;
      const state = reason === "ClusterUnreachable" ? "unreachable" : "failed";
      const known = [...clusters.values()].find((found) =>
        found.name === name && found.key.startsWith(`${set.namespace}/`)
      );
      const cluster = clusterOf(existing?.cluster ?? known?.key ?? (name === HUB ? HUB : `${set.namespace}/${name}`));
      addTarget(cluster, key, { state, targetNamespace, reason, message });
    }
  }
  const sameName = Map.groupBy(clusters.values(), (cluster) => cluster.name);
  for (const cluster of [...sameName.values()].filter((group) => group.length > 1).flat()) {
    if (cluster.key !== HUB) cluster.name = `${cluster.key.split("/")[0]}/${cluster.name}`;
  }
  const sorted = [...columns.values()].sort((a, b) =>
    Number(a.key === STANDALONE) - Number(b.key === STANDALONE) || byName(a, b)
  );
  return { clusters, columns: new Map(sorted.map((column) => [column.key, column])) };
}
