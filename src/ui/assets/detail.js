// The panel that shows one App, set or cluster.

import { counts, rollout } from "./cards.js";
import { address, badge, byId, element, fill, table, view } from "./dom.js";
import { byName, rank, resources } from "./fleet.js";
import { connectionBadge, focusGrid } from "./grid.js";

/**
 * @import { Child } from "./dom.js"
 * @import { AnySet, App, Fleet, State, Target } from "./fleet.js"
 * @typedef {{number: number, source: string, time: string, outcome: string}} Revision
 * @typedef {{message: string, warnings?: string[], sources?: string[]}} Messages
 * @typedef {{changes?: string, objects?: {name: string, state: string}[], objectCount?: number}} Deployed
 * @typedef {Messages & Deployed & {revision?: number, history?: Revision[]}} Status
 * @typedef {{value?: Status, error?: string}} StatusResult
 */

const MAX_LISTED = 200;
const REFRESH_MS = 5000;
/** @type {Record<string, State>} */
const OUTCOMES = { Healthy: "ready", Failed: "failed", Pending: "progressing" };

const dialog = /** @type {HTMLDialogElement} */ (byId("detail"));
/** @type {Fleet} */
let fleet = { clusters: new Map(), columns: new Map() };
let opened = "";
/** @type {Map<string, StatusResult & {row: unknown, at: number, busy: boolean}>} */
const statuses = new Map();

/**
 * The last status fetched from `path`. It is fetched again when the row has changed, or after `REFRESH_MS`.
 * @param {string} path
 * @param {unknown} row
 * @returns {StatusResult}
 */
function fetchStatus(path, row) {
  const last = statuses.get(path);
  if (last && (last.busy || (last.row === row && Date.now() - last.at < REFRESH_MS))) return last;
  const pending = { ...last, row, at: Date.now(), busy: true };
  statuses.set(path, pending);
  fetch(`api/${path}`)
    .then(async (response) => response.ok ? { value: await response.json() } : { error: await response.text() })
    .catch(() => ({ error: "hubcap ui does not answer" }))
    .then((answer) => {
      if (statuses.get(path) !== pending) return;
      statuses.set(path, { ...answer, row, at: Date.now(), busy: false });
      showDetail(fleet);
    });
  return pending;
}

/** @type {(open: string, text: string) => HTMLElement} */
const link = (open, text) => element("a", { href: address({ open }) }, text);
/** @type {(text?: string) => string | undefined} */
const time = (text) => text && new Date(text).toLocaleString();
/** @type {(source: string) => string} */
const shortenDigests = (source) => source.replace(/\b([0-9a-f]{12})[0-9a-f]{28,}/g, "$1");
/** @type {(text?: string) => Child} */
const block = (text) => text ? element("pre", {}, text) : undefined;
/** @type {(text: string) => Child} */
const note = (text) => element("p", { class: "faint" }, text);
/** @type {(title: string, ...content: Child[]) => Child[]} */
const section = (title, ...content) => content.some(Boolean) ? [element("h3", {}, title), ...content] : [];

/** @param {Record<string, Child>} fields */
function facts(fields) {
  const known = Object.entries(fields).filter(([, value]) => value);
  return element("dl", {}, ...known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

/**
 * @param {App | AnySet} resource
 * @param {StatusResult} status
 */
function stateSummary({ state, reason, message }, { value, error }) {
  return [
    element("p", {}, badge(state), " ", state === "ready" ? undefined : reason),
    error ? note(`Its status cannot be read: ${error}`) : undefined,
    block(value?.message ?? message),
    ...section("Warnings", block(value?.warnings?.join("\n"))),
  ];
}

/**
 * @param {Status | undefined} status
 * @param {number | undefined} current
 */
function history(status, current) {
  const rows = (status?.history ?? []).toReversed().map(({ number, source, time: when, outcome }) => [
    number === current ? `${number} (current)` : String(number),
    badge(OUTCOMES[outcome] ?? "progressing", outcome.toLowerCase()),
    time(when),
    shortenDigests(source),
  ]);
  return section("History", rows.length > 0 && table(["Revision", "Outcome", "Time", "Source"], rows));
}

/** @param {Target[]} targets */
function list(targets) {
  const sorted = targets.toSorted((a, b) => rank(a.state) - rank(b.state) || byName(a, b));
  const rows = sorted.slice(0, MAX_LISTED).map(({ namespace, name, state, targetNamespace, message }) => [
    name && link(`App ${namespace}/${name}`, name),
    targetNamespace,
    badge(state),
    state === "ready" ? undefined : message,
  ]);
  const more = targets.length - rows.length;
  return section(
    "Apps",
    rows.length > 0 && table(["App", "Namespace", "State", "Message"], rows),
    more > 0 && note(`and ${more} more`),
  );
}

/** @param {string} key */
function appPanel(key) {
  const app = resources.App.get(key);
  if (!app) return undefined;
  const status = fetchStatus(`app/${key}`, app);
  const cluster = fleet.clusters.get(app.cluster ?? "");
  const rows =
    status.value?.objects?.map(({ name, state }) => [name, badge(/** @type {State} */ (state.toLowerCase()))]) ?? [];
  const more = (status.value?.objectCount ?? 0) - rows.length;
  return [
    ...stateSummary(app, status),
    facts({
      AppSet: app.set && link(`AppSet ${app.namespace}/${app.set}`, app.set),
      Cluster: cluster && link(`Cluster ${cluster.key}`, cluster.name),
      Namespace: app.targetNamespace,
      Variant: app.variant === "default" ? undefined : app.variant,
      Stage: app.stage,
      Sources: status.value?.sources?.map(shortenDigests).join(", "),
    }),
    ...section("Objects", rows.length > 0 && table(["Object", "State"], rows), more > 0 && note(`and ${more} more`)),
    ...history(status.value, status.value?.revision),
    ...section("Changes of this revision", block(status.value?.changes)),
  ];
}

/**
 * @param {"AppSet" | "SecretSet"} kind
 * @param {string} key
 */
function setPanel(kind, key) {
  const set = resources[kind].get(key);
  if (!set) return undefined;
  const status = fetchStatus(`${kind.toLowerCase()}/${key}`, set);
  const apps = kind === "AppSet" ? fleet.columns.get(key)?.apps ?? [] : [];
  const failures = set.failures?.map((
    { cluster, namespace, reason, message },
  ) => [cluster, namespace, `${reason}: ${message}`]);
  const approve = `hubcap approve ${kind.toLowerCase()}/${set.name} -n ${set.namespace}`;
  return [
    ...stateSummary(set, status),
    ...counts(set),
    facts({ "Token expires": time(set.expiresAt), "Next window": time(set.nextWindow) }),
    ...section("To approve", set.pendingApproval && block(approve)),
    ...section("Rollout", ...rollout(set)),
    ...section("First failures", failures && table(["Cluster", "Namespace", "Cause"], failures)),
    ...history(status.value, set.rollout?.revision),
    ...list(apps),
  ];
}

/**
 * @param {string} key
 * @param {string | undefined} column
 */
function clusterPanel(key, column) {
  const cluster = fleet.clusters.get(key);
  if (!cluster) return undefined;
  const { server, since, reason, message, retryDelay } = cluster.connection ?? {};
  return [
    element("p", {}, connectionBadge(cluster), " ", reason),
    block(message),
    facts({ Server: server, Secret: cluster.connection && key, Since: time(since), "Retry delay": retryDelay }),
    ...list(column ? cluster.cells.get(column) ?? [] : [...cluster.cells.values()].flat()),
  ];
}

/** @param {Fleet} current */
export function showDetail(current) {
  fleet = current;
  const open = view().get("open") ?? "";
  const isNew = open !== opened;
  opened = open;
  if (isNew) statuses.clear();
  if (!open) {
    if (!dialog.open) return;
    dialog.close();
    // The element that had the focus may have been replaced since the dialog opened.
    if (document.activeElement === document.body || dialog.contains(document.activeElement)) focusGrid();
    return;
  }
  const [kind, key = "", column] = open.split(" ");
  const isSet = kind === "AppSet" || kind === "SecretSet";
  const content = isSet ? setPanel(kind, key) : kind === "App" ? appPanel(key) : clusterPanel(key, column);
  fill(byId("title"), [`${kind} ${kind === "Cluster" ? fleet.clusters.get(key)?.name ?? key : key}`]);
  fill(byId("content"), content ?? [note("The hub does not have it.")]);
  if (!dialog.open) dialog.showModal();
  if (isNew) byId("title").focus();
}

function close() {
  location.hash = address({ open: "" });
}

byId("close").addEventListener("click", close);
dialog.addEventListener("cancel", close);
dialog.addEventListener("click", (event) => event.target === dialog && event.offsetX < 0 && close());
setInterval(() => !document.hidden && showDetail(fleet), REFRESH_MS);
