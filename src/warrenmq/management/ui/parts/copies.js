// What state a queue's leader and mirrors are in.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { card, status } from "./blocks.js";
import { table } from "./table.js";

/** The nodes that hold a queue or should, the leader first. */
export function holdersOf(queue) {
  return [queue.node, ...queue.mirrors].filter(Boolean);
}

/** Whether the queue is down or suspended. */
export function isOutOfService(queue) {
  return queue.state === "down" || queue.state === "suspended";
}

export function queueStatus(queue) {
  if (queue.state === "suspended") return status("Suspended", "bad");
  if (queue.state === "down") return status("Down", "bad");
  if (queue.state === "partial") return status("Partly down", "bad");
  if (Object.keys(queue.catching_up ?? {}).length > 0) return status("Catching up", "warn");
  const isWhole = (queue.partitions ?? [queue]).every((part) =>
    part.mirrors.every((name) => part.synchronised_mirrors.includes(name)),
  );
  return isWhole ? status("Running") : status("Degraded", "warn");
}

export function copiesCard(title, queue) {
  const columns = [
    { title: "Node", cell: (node) => node },
    {
      title: "Role",
      cell: (node) =>
        h(
          "div.row",
          copyMark(queue, node),
          queue.synchronised_mirrors.includes(node) && "Mirror in sync",
        ),
    },
  ];
  const hint =
    queue.mirrors.length === 0 &&
    h("footer", "Not mirrored: it is unavailable while this node is down.");
  return card(title, [], table(columns, holdersOf(queue), String), hint);
}

/** The mark for the copy of `queue` on `node`. `formerLeader` is set just after a failover. */
export function copyMark(queue, node, { isUp = true, formerLeader } = {}) {
  if (node === queue.node) {
    if (!isUp || isOutOfService(queue)) return h("span.copy.lost", "Leader down");
    if (formerLeader)
      return h(
        "span.copy.leader.promoted",
        { title: `Took over from ${formerLeader}` },
        "New leader",
      );
    return h("span.copy.leader", "Leader");
  }
  if (!isUp) return h("span.copy.lost", "Down");
  if (queue.synchronised_mirrors.includes(node)) {
    return h("span.copy.mirror", {
      role: "img",
      "aria-label": "Mirror in sync",
      title: "Mirror in sync",
    });
  }
  const lacking = queue.catching_up?.[node];
  if (lacking === undefined) return h("span.copy.behind", "Not in sync");
  const share = Math.max(1 - lacking / Math.max(queue.messages, 1), 0);
  return h(
    "span.copy.behind",
    { title: `Catching up: ${count(lacking)} messages to go` },
    h("progress", { value: share, "aria-label": "Catching up" }),
    `${Math.floor(share * 100)}%`,
  );
}
