// The first page: the cluster's nodes and queues, its rates, and what has happened to it.

import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count, plural, rate, rateOf } from "../lib/format.js";
import { card, empty, notice, pageHead, status } from "../parts/blocks.js";
import { chart } from "../parts/chart.js";
import { live } from "../parts/live.js";
import { searchBox } from "../parts/search.js";
import { ALARMS, blocksPublishers } from "./alarms.js";
import { ClusterEvents } from "./events.js";
import { lanes, legend } from "./lanes.js";

// The broker picks them, those in trouble first; the nodes' cards count the rest.
const QUEUES_SHOWN = 12;
const EVERY_MS = 1000;

export function mapPage({ signal }) {
  const head = h("div", pageHead("Cluster", "Loading…"));
  const notices = h("div.stack");
  const body = h("div", empty("", "Loading…"));
  const rates = chart("Message rates", ["Published", "Delivered"], rate);
  const depths = chart("Queued messages", ["Ready", "Unacknowledged"], count);
  const events = new ClusterEvents();
  let search = "";

  // The two are polled apart, so that a slow total never holds back the news of a failure.
  const { problem, refresh } = live({
    signal,
    everyMs: EVERY_MS,
    load: () => get("cluster-map", { name: search, limit: QUEUES_SHOWN }),
    draw(cluster) {
      events.observe(cluster);
      const subtitle = `${cluster.name} · seen from ${cluster.answered_by}`;
      show(head, pageHead("Cluster", subtitle, verdict(...verdictOn(cluster))));
      show(notices, noticesOn(cluster));
      show(body, lanes(cluster, events), footer(cluster, search));
    },
    fail: () => show(head, pageHead("Cluster", location.host, verdict("No answer", "bad"))),
  });
  live({
    signal,
    everyMs: EVERY_MS,
    load: () => get("overview"),
    draw(overview) {
      rates.add([rateOf(overview, "publish"), rateOf(overview, "deliver_get")]);
      const { messages_ready = 0, messages_unacknowledged = 0 } = overview.queue_totals ?? {};
      depths.add([messages_ready, messages_unacknowledged]);
    },
    fail: () => [rates, depths].forEach((each) => each.add([undefined, undefined])),
  });

  const finder = searchBox("Find a queue", "", (text) => {
    search = text;
    refresh();
  });
  const map = card("Nodes and queues", finder, body);
  map.classList.add("map-card");
  return [
    head,
    problem,
    notices,
    h("div.columns", rates.element, depths.element, events.element),
    map,
  ];
}

function verdict(text, tone) {
  const element = status(text, tone);
  element.classList.add("verdict");
  element.role = "status";
  return element;
}

function verdictOn({ nodes, health, current }) {
  const down = nodes.filter((node) => !node.running).length;
  if (down > 0) return [`${down} of ${plural(nodes.length, "node")} down`, "bad"];
  if (!current) return ["Changes are on hold", "bad"];
  if (health.down > 0) return [`${plural(health.down, "queue")} down`, "bad"];
  const alarms = nodes.flatMap((node) => node.alarms);
  if (alarms.some(blocksPublishers)) return ["Publishers are blocked", "warn"];
  if (alarms.length > 0) return ["New clients are refused", "warn"];
  if (health.degraded > 0) return [`${plural(health.degraded, "queue")} degraded`, "warn"];
  return ["Healthy"];
}

function noticesOn({ current, waiting_for: awaited, nodes, notes }) {
  const wait = awaited.length > 0 ? ` Waiting for ${awaited.join(", ")}.` : "";
  const alarm = (node, resource) =>
    notice(
      `${node.name} is short of ${ALARMS[resource].lacking}: ${ALARMS[resource].effect}.`,
      "warn",
    );
  return [
    !current &&
      notice(
        `No majority of voters: nothing can be declared, and no queue can fail over.${wait}`,
        "bad",
      ),
    nodes.map((node) => node.alarms.map((resource) => alarm(node, resource))),
    notes.map((note) => notice(note)),
  ];
}

function footer({ queues, queue_count: total }, search) {
  if (total === 0 && search) return empty(`No queues match “${search}”`, "Try a shorter search.");
  if (total === 0)
    return empty("No queues yet", "Each queue appears here, with its leader and mirrors.");
  const all = `${href("queues")}${search && `?${new URLSearchParams({ search })}`}`;
  const summary =
    total > queues.length
      ? h(
          "span",
          `${queues.length} of `,
          h("a", { href: all }, plural(total, "queue")),
          ", those in trouble first",
        )
      : h("a", { href: all }, plural(total, "queue"));
  return h("footer", summary, legend());
}
