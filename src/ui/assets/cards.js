// A card for each AppSet and SecretSet: its counts, and how far its rollout has come.

import { address, badge, bar, element } from "./dom.js";
import { byName, rank, resources } from "./fleet.js";

/** @import { AnySet } from "./fleet.js" */

const PHASES = new Map([
  ["Progressing", "is rolling out"],
  ["Soaking", "is soaking"],
  ["AwaitingApproval", "awaits approval"],
  ["Paused", "has halted"],
  ["RollingBack", "is not back on every target yet"],
  ["RolledBack", "is back after a failure"],
  ["Pinned", "is pinned"],
  ["Complete", "has passed every stage"],
]);

/** @param {AnySet} set */
export function counts(set) {
  const [total, ready] = [set.targets ?? set.wanted ?? 0, set.ready ?? set.synced ?? 0];
  const [failed, unreachable] = [(set.failed ?? 0) + (set.conflicting ?? 0), set.unreachable ?? 0];
  const others = /** @type {const} */ (["failed", "unreachable", "conflicting", "ignored"]);
  const words = [
    `${ready} of ${total} ${set.wanted === undefined ? "ready" : "synced"}`,
    ...others.filter((name) => set[name]).map((name) => `${set[name]} ${name}`),
    ...(set.closed ? [`${set.closed} waiting for a window`] : []),
  ];
  const shares = { ready, failed, unreachable, pending: total - ready - failed - unreachable };
  return [bar(shares), element("p", { class: "faint" }, words.join(", "))];
}

/** @param {AnySet} set */
export function rollout({ rollout, stages = [], targets, ready }) {
  if (!rollout) return [];
  const until = rollout.soakUntil ? ` until ${new Date(rollout.soakUntil).toLocaleTimeString()}` : "";
  const isEverywhere = rollout.phase === "Complete" && ready === targets;
  const words = isEverywhere ? "is everywhere" : PHASES.get(rollout.phase) ?? rollout.phase;
  const phase = element("p", {}, `Revision ${rollout.revision} ${words}${until}`);
  const lines = stages.map(({ name, targets, ready, failed, unreachable }) =>
    element(
      "div",
      { class: name === rollout.stage ? "stage current" : "stage" },
      element("span", {}, name === rollout.stage ? `▸ ${name}` : name),
      bar({ ready, failed, unreachable, pending: targets - ready - failed - unreachable }),
      element("span", {}, `${ready}/${targets}`),
    )
  );
  return [phase, ...(isEverywhere ? [] : lines)];
}

/** @param {{qualified: boolean, matches: (name: string) => boolean, worstFirst: boolean}} options */
export function cards({ qualified, matches, worstFirst }) {
  const kinds = /** @type {const} */ (["AppSet", "SecretSet"]);
  const sets = kinds.flatMap((kind) => [...resources[kind]].map(([key, set]) => ({ kind, key, set })));
  sets.sort((a, b) => (worstFirst ? rank(a.set.state) - rank(b.set.state) : 0) || byName(a.set, b.set));
  const named = sets.map((entry) => ({ ...entry, name: qualified ? entry.key : entry.set.name }));
  return named.filter(({ name }) => matches(name)).map(({ kind, key, set, name }) => {
    const label = element("span", {}, element("strong", {}, name), " ", element("small", { class: "faint" }, kind));
    return element(
      "a",
      { class: "card", href: address({ open: `${kind} ${key}` }) },
      element("div", { class: "heading" }, label, badge(set.state)),
      ...counts(set),
      ...rollout(set),
      set.state === "failed" && !set.failures && element("p", {}, set.message),
    );
  });
}
