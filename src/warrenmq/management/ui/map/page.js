// The first page: the cluster's nodes and queues, its rates, and what has happened to it.

import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { clock, count, plural, rate, rateOf } from "../lib/format.js";
import { badge, card, empty, notice, pageHead, status } from "../parts/blocks.js";
import { chart } from "../parts/chart.js";
import { live } from "../parts/live.js";
import { searchBox } from "../parts/search.js";
import { ALARMS, blocksPublishers } from "./alarms.js";
import { eventsCard } from "./events.js";
import { lanes, legend } from "./lanes.js";

// The broker picks them, those in trouble first; the nodes' cards count the rest.
const QUEUES_SHOWN = 12;
const EVERY_MS = 1000;
// As often as the broker adds a point to its hour.
const HISTORY_EVERY_MS = 10_000;
// A frozen node refuses nothing, so its silence has to count too.
const STALE_AFTER_MS = 6000;

export function mapPage({ signal }) {
  const head = h("div", pageHead("Cluster", "Loading…"));
  const notices = h("div.stack");
  const body = h("div", empty("", "Loading…"));
  const rates = chart("Message rates", ["Published", "Delivered"], rate, { hasPast: true });
  const depths = chart("Queued messages", ["Ready", "Unacknowledged"], count, {
    hasPast: true,
  });
  const events = eventsCard();
  const staleMark = h("span");
  let search = "";
  let drawnAt;
  let silence;

  const clearReadings = () => [rates, depths].forEach((each) => each.add([undefined, undefined]));

  function setStale(isStale) {
    for (const part of [notices, body]) part.classList.toggle("stale", isStale);
    show(staleMark, isStale && drawnAt && badge(`Stale: as of ${clock(drawnAt)}`, "bad"));
    if (!isStale) return;
    show(head, pageHead("Cluster", location.host, verdict("No answer", "bad")));
    clearReadings();
  }

  // These are polled apart, so that a slow total never holds back the news of a failure.
  const { problem, refresh } = live({
    signal,
    everyMs: EVERY_MS,
    load: () => get("cluster-map", { name: search, limit: QUEUES_SHOWN }),
    draw(cluster) {
      drawnAt = new Date();
      setStale(false);
      clearTimeout(silence);
      silence = setTimeout(() => signal.aborted || setStale(true), STALE_AFTER_MS);
      const subtitle = `${cluster.name} · seen from ${cluster.answered_by}`;
      show(head, pageHead("Cluster", subtitle, verdict(...verdictOn(cluster))));
      show(notices, noticesOn(cluster));
      body.style.setProperty("--lanes", cluster.nodes.length);
      show(body, lanes(cluster), footer(cluster, search));
    },
    fail: () => setStale(true),
  });
  live({
    signal,
    everyMs: EVERY_MS,
    load: () => get("cluster-history", { events_only: true }),
    draw: (history) => events.draw(history.events),
  });
  live({
    signal,
    everyMs: HISTORY_EVERY_MS,
    load: () => get("cluster-history"),
    draw({ now, points }) {
      const past = (...names) =>
        points.map((point) => ({
          ageMs: now - point.timestamp,
          values: names.map((name) => point[name]),
        }));
      rates.setPast(past("publish_rate", "deliver_rate"));
      depths.setPast(past("messages_ready", "messages_unacknowledged"));
    },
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
    fail: clearReadings,
  });

  const finder = searchBox("Find a queue", "", (text) => {
    search = text;
    refresh();
  });
  const map = card("Nodes and queues", [staleMark, finder], body);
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
  if (queues.length === 0 && search) return empty(`No queues match “${search}”`, "Try a shorter search.");
  if (queues.length === 0)
    return empty("No queues yet", "Each queue appears here, with its leader and mirrors.");
  const all = `${href("queues")}${search && `?${new URLSearchParams({ search })}`}`;
  // A line may be a partition, or what an exchange keeps.
  const ofQueues = queues.filter((line) => !line.delays && !line.history);
  const shown = new Set(ofQueues.map((line) => JSON.stringify([line.vhost, line.name]))).size;
  const summary =
    total > shown
      ? h(
          "span",
          `${shown} of `,
          h("a", { href: all }, plural(total, "queue")),
          ", those in trouble first",
        )
      : h("a", { href: all }, plural(total, "queue"));
  return h("footer", summary, legend());
}
