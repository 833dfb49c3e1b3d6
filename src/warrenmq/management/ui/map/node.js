// The card at the head of a node's lane.

import { h } from "../lib/dom.js";
import { count, duration, plural, size } from "../lib/format.js";
import { badge, badges } from "../parts/blocks.js";
import { icon } from "../parts/icons.js";
import { ALARMS } from "./alarms.js";

export function nodeCard(node) {
  const tone = node.running ? node.alarms.length > 0 && "warn" : "bad";
  return h(
    "div.node",
    { class: tone },
    // A long name breaks before its host, and not inside a word.
    h("h3", icon(node.type), h("span", node.name.split(/(?=@)/).map((part) => [h("wbr"), part]))),
    badges(
      !node.running && badge("Not running", "bad"),
      node.type === "ram" ? "RAM" : "Disc",
      node.voter && badge("Voter", node.running && "good"),
      node.coordinator && node.running && badge("Coordinator", "good"),
      node.draining && badge("Drained", "warn"),
      node.alarms.map((resource) => badge(ALARMS[resource].name, "warn")),
    ),
    // The broker gives these to users with the monitoring tag only.
    Number.isFinite(node.mem_used) && resources(node),
    h(
      "p.share",
      "Leads ",
      h("strong", count(node.leaders)),
      " · mirrors\u00a0",
      h("strong", count(node.mirrors)),
      activity(node),
    ),
  );
}

function resources(node) {
  const inAlarm = (resource) => node.alarms.includes(resource) && "warn";
  const reading = (label, value) => h("p", h("span.muted", label), value);
  const share = Math.min(node.mem_used / Math.max(node.mem_limit, 1), 1);
  return [
    h(
      "div.gauge",
      { class: inAlarm("memory") },
      reading("Memory", `${size(node.mem_used)} of ${size(node.mem_limit)}`),
      h("progress", { value: share.toFixed(3), "aria-label": "Memory used" }),
    ),
    h("div.gauge", { class: inAlarm("disk") }, reading("Disk", `${size(node.disk_free)} free`)),
  ];
}

function activity({ connections, uptime }) {
  return (
    Number.isFinite(uptime) &&
    h("span.activity", `${plural(connections, "connection")} · up ${duration(uptime)}`)
  );
}
