// Tells what has happened to the cluster, by comparing each view of it with the one before.

import { h, show } from "../lib/dom.js";
import { clock, plural } from "../lib/format.js";
import { status } from "../parts/blocks.js";
import { ALARMS } from "./alarms.js";

const EVENTS_KEPT = 30;
// How long a queue's new leader stands out on the map.
const PROMOTION_SHOWN_MS = 60_000;

export class ClusterEvents {
  element = h("section.card.events", { "aria-label": "Events" });
  #previous;
  #events = [];
  #eventCount = 0;
  #promotions = new Map();

  constructor() {
    this.#draw();
  }

  observe(cluster) {
    if (this.#previous) {
      this.#compareNodes(this.#previous.nodes, cluster.nodes);
      this.#compareLeaders(this.#previous.queues, cluster.queues);
      if (this.#previous.current && !cluster.current)
        this.#add("Lost the majority of voters", "bad");
      if (!this.#previous.current && cluster.current) this.#add("Regained the majority of voters");
    }
    this.#previous = cluster;
    this.#draw();
  }

  formerLeaderOf(queue) {
    return this.#promotions.get(keyOf(queue))?.from;
  }

  #compareNodes(before, after) {
    const oldNodes = new Map(before.map((node) => [node.name, node]));
    const gainOf = (node) => node.leaders - (oldNodes.get(node.name)?.leaders ?? 0);
    const gained = after.reduce((sum, node) => sum + Math.max(gainOf(node), 0), 0);
    for (const node of after) {
      const old = oldNodes.get(node.name);
      if (!old) {
        this.#add(`${node.name} joined`);
        continue;
      }
      if (old.running && !node.running) this.#add(`${node.name} went down`, "bad");
      if (!old.running && node.running) this.#add(`${node.name} is back`);
      for (const resource of node.alarms.filter((each) => !old.alarms.includes(each))) {
        this.#add(`${node.name} raised its ${ALARMS[resource].name.toLowerCase()}`, "warn");
      }
      for (const resource of old.alarms.filter(
        (each) => node.running && !node.alarms.includes(each),
      )) {
        this.#add(`${node.name} cleared its ${ALARMS[resource].name.toLowerCase()}`);
      }
      // Counts cover the queues that are not on the map too. What no node gained was deleted.
      const moved = Math.min(-gainOf(node), gained);
      if (moved > 0 && !node.running) this.#addFailovers(node.name, moved);
    }
    for (const { name } of before) {
      if (!after.some((node) => node.name === name)) this.#add(`${name} left the cluster`, "warn");
    }
  }

  #compareLeaders(before, after) {
    const now = performance.now();
    const oldLeaders = new Map(before.map((queue) => [keyOf(queue), queue.node]));
    for (const queue of after) {
      const from = oldLeaders.get(keyOf(queue));
      if (from && from !== queue.node) this.#promotions.set(keyOf(queue), { from, at: now });
    }
    for (const [key, { at }] of this.#promotions) {
      if (now - at > PROMOTION_SHOWN_MS) this.#promotions.delete(key);
    }
  }

  #addFailovers(from, moved) {
    // One failure is one line, however many polls its queues take to move.
    const total = moved + (this.#events[0]?.from === from ? this.#events.shift().total : 0);
    this.#add(`${plural(total, "queue")} failed over from ${from}`, "warn", { from, total });
  }

  #add(text, tone, details) {
    const event = { id: ++this.#eventCount, at: new Date(), text, tone, ...details };
    this.#events = [event, ...this.#events].slice(0, EVENTS_KEPT);
  }

  #draw() {
    const line = ({ id, at, text, tone }) =>
      h("li", { "data-key": id }, status(text, tone), h("time", clock(at)));
    show(
      this.element,
      h("h2", "Events"),
      h("ol", { "aria-live": "polite" }, this.#events.map(line)),
      this.#events.length === 0 &&
        h(
          "p",
          "None since this page was opened. Failovers, alarms and nodes that come or go are listed here.",
        ),
    );
  }
}

export function keyOf(queue) {
  return JSON.stringify([queue.vhost, queue.name, queue.partition, queue.delays, queue.history]);
}
