// The map itself. It is a table, with a column for each node and a row for each queue.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, rate, rateOf } from "../lib/format.js";
import { badge, facts, link, status } from "../parts/blocks.js";
import { copyMark, holdersOf, isOutOfService } from "../parts/copies.js";
import { nodeCard } from "./node.js";

export function lanes(cluster) {
  const { nodes, queues } = cluster;
  const head = h(
    "tr",
    h("td.summary", summary(cluster)),
    nodes.map((node) => h("th", { scope: "col" }, nodeCard(node))),
    queues.length > 0 &&
      ["Messages", "Incoming"].map((title) => h("th.load", { scope: "col" }, title)),
  );
  const lines = queues.map((queue) => line(queue, nodes));
  return h("div.scroll", h("table.map", h("thead", head), h("tbody", lines)));
}

export function legend() {
  const marks = { leader: "Leader", mirror: "Mirror in sync", behind: "Catching up", lost: "Down" };
  const entries = Object.entries(marks).map(([look, label]) => [
    h("span.copy", { class: look }),
    label,
  ]);
  return h("div.row.legend", { "aria-hidden": "true" }, entries);
}

function keyOf(queue) {
  return JSON.stringify([queue.vhost, queue.name, queue.partition, queue.delays, queue.history]);
}

function summary({ nodes, store, current, health, queue_total: total }) {
  const voters = nodes.filter((node) => node.voter);
  const up = voters.filter((node) => node.running).length;
  const tally = (number, tone) => (number > 0 ? status(count(number), tone) : "0");
  const votes = `${up} of ${voters.length} up`;
  return facts({
    Voters: up === voters.length ? votes : status(votes, current ? "warn" : "bad"),
    Metadata: store === "sqlite" ? "SQLite" : store,
    Queues: count(total),
    Degraded: tally(health.degraded, "warn"),
    Down: tally(health.down, "bad"),
  });
}

function line(queue, nodes) {
  const formerLeader = queue.former_leader;
  const holders = holdersOf(queue);
  const held = nodes.map((node) => holders.includes(node.name));
  const [first, last] = [held.indexOf(true), held.lastIndexOf(true)];
  const stop = (node, index) => {
    const joins = [
      first < index && index <= last && "joins-left",
      first <= index && index < last && "joins-right",
    ];
    const mark = held[index] && copyMark(queue, node.name, { isUp: node.running, formerLeader });
    return h("td.stop", { class: [...joins, !node.running && "dead"].filter(Boolean) }, mark);
  };
  const page = queue.delays || queue.history ? "exchanges" : "queues";
  const name = link(queue.name, href(page, queue.vhost, queue.name));
  const marks = [
    queue.vhost !== "/" && queue.vhost,
    queue.delays && "delayed",
    queue.history && "history",
    queue.partition !== undefined && `partition ${queue.partition}`,
  ].filter(Boolean);
  // Rates are counted for a whole queue.
  const isUnknown = isOutOfService(queue) || "delays" in queue;
  return h(
    "tr",
    { "data-key": keyOf(queue) },
    h("th", { scope: "row" }, h("div.row", name, marks.map((mark) => badge(mark)))),
    nodes.map(stop),
    h("td.load", count(queue.messages)),
    h("td.load.muted", rate(isUnknown ? undefined : rateOf(queue, "publish"))),
  );
}
