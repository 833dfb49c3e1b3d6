// What has happened to the cluster in the last hour, as the broker has recorded it.

import { h, show } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { status } from "../parts/blocks.js";

const TONES = {
  node_down: "bad",
  majority_lost: "bad",
  node_left: "warn",
  alarm_set: "warn",
  failover: "warn",
};

/** Returns `{ element, draw(events) }`. The oldest event comes first. */
export function eventsCard() {
  const element = h("section.card.events", { "aria-label": "Events" }, h("h2", "Events"));
  const line = ({ timestamp, kind, node, text }) =>
    h(
      "li",
      { "data-key": [timestamp, kind, node] },
      status(text, TONES[kind]),
      h("time", clock(new Date(timestamp))),
    );

  function draw(events) {
    show(
      element,
      h("h2", "Events"),
      // It scrolls, so the keyboard must reach it.
      h("ol", { "aria-live": "polite", tabindex: events.length > 0 && 0 }, events.map(line).reverse()),
      events.length === 0 &&
        h(
          "p",
          "None in the last hour. Failovers, alarms and nodes that come or go are listed here.",
        ),
    );
  }

  return { element, draw };
}
