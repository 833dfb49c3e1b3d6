// A queue's dead letters, grouped by why and where they last died.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { button, empty, notice } from "./blocks.js";
import { actionsColumn, numberColumn, table } from "./table.js";

const GROUPS_SHOWN = 100;

/** Returns what to show. `isWanted` is asked between calls, as a long queue takes many. */
export async function deadLetterGroups(route, isWanted, { browse, replay }) {
  const groups = new Map();
  const problems = [];
  let others = 0;
  let after;
  do {
    const part = await get(`${route}/dead-letters`, { after });
    for (const group of part.groups) {
      const key = JSON.stringify([group.reason, group.source]);
      groups.set(key, { ...group, messages: group.messages + (groups.get(key)?.messages ?? 0) });
    }
    others += part.others;
    problems.push(...part.problems);
    after = part.next;
  } while (after && isWanted());

  const rows = [...groups.values()].sort((one, other) => other.messages - one.messages);
  const actions = ({ reason, source }) => [
    button("Show", () => browse({ reason, source }), "quiet"),
    button("Replay", () => replay({ reason, source }), "quiet"),
  ];
  const columns = [
    { title: "Reason", cell: (group) => h("span.name", group.reason) },
    { title: "Died in", cell: (group) => h("span.name", group.source) },
    numberColumn("Messages", (group) => count(group.messages)),
    // An empty name would match every group.
    actionsColumn((group) => Boolean(group.reason && group.source) && actions(group)),
  ];
  const notes = [
    rows.length > GROUPS_SHOWN && `The largest ${GROUPS_SHOWN} of ${count(rows.length)} groups.`,
    others > 0 && `${plural(others, "message")} did not die anywhere.`,
  ].filter(Boolean);
  return [
    h(
      "div.stack.outcomes",
      problems.map((problem) => notice(problem, "bad")),
    ),
    rows.length > 0
      ? table(columns, rows.slice(0, GROUPS_SHOWN), (group) => [group.reason, group.source])
      : empty("", "This queue has no dead letters."),
    notes.length > 0 && h("footer", notes.join(" ")),
  ];
}
