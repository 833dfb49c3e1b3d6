// A line chart of what a page has polled, and of the hour before if the broker keeps that.

import { h, show } from "../lib/dom.js";
import { compact } from "../lib/format.js";

const MINUTE_MS = 60_000;
const SPANS = { "1 min": MINUTE_MS, "10 min": 10 * MINUTE_MS, "1 hour": 60 * MINUTE_MS };
// A longer silence is drawn as a gap, not as a guess. The broker's own points are 10 s apart.
const GAP_MS = 8000;
const PAST_GAP_MS = 15_000;
const WIDTH = 600;
const HEIGHT = 100;

/**
 * Returns `{ element, add(values), setPast(points) }`, with one value for each of `labels`.
 * A point is `{ ageMs, values }`, and the oldest comes first.
 */
export function chart(title, labels, format, { hasPast = false } = {}) {
  const element = h("section.card.chart", { "aria-label": title });
  let chosen;
  let polled = [];
  let past = [];
  let latest;

  function spanButton(name, span) {
    const onclick = () => {
      chosen = name;
      draw();
    };
    return h("button", { type: "button", "aria-pressed": String(name === span), onclick }, name);
  }

  function draw() {
    const now = performance.now();
    // Until the user chooses, the shortest that holds all there is.
    const oldestMs = now - (past[0]?.at ?? now);
    const span = chosen ?? Object.keys(SPANS).find((name) => SPANS[name] >= oldestMs) ?? "1 hour";
    const earlier = past.filter((point) => point.at < (polled[0]?.at ?? now));
    const samples = [...earlier, ...polled].filter((sample) => now - sample.at <= SPANS[span]);
    const xOf = (at) => WIDTH * (1 - (now - at) / SPANS[span]);
    const top = roundUp(Math.max(...samples.flatMap((sample) => sample.values), 1));
    const reading = (label, index) =>
      h("div", { class: `series-${index}` }, h("dt", label), h("dd", format(latest[index])));
    const plot = h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
      h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
      labels.map((_, index) => series(samples, index, xOf, top)).reverse(),
    );
    show(
      element,
      h("h2", title),
      h("dl.readings", labels.map(reading)),
      h(
        "div.plot",
        { "aria-hidden": "true" },
        plot,
        h("div.scale", h("span", compact(top)), h("span", "0")),
        h("div.times", h("span", `${span} ago`), h("span", "now")),
      ),
      hasPast &&
        h(
          "div.spans",
          { role: "group", "aria-label": "Span" },
          Object.keys(SPANS).map((name) => spanButton(name, span)),
        ),
    );
  }

  function add(values) {
    const now = performance.now();
    if (values.every(Number.isFinite)) polled.push({ at: now, values, gapMs: GAP_MS });
    polled = polled.filter((sample) => now - sample.at <= MINUTE_MS);
    latest = values;
    draw();
  }

  function setPast(points) {
    const now = performance.now();
    past = points.map(({ ageMs, values }) => ({ at: now - ageMs, values, gapMs: PAST_GAP_MS }));
    draw();
  }

  add(labels.map(() => undefined));
  return { element, add, setPast };
}

function series(samples, index, xOf, top) {
  const runs = [];
  samples.forEach(({ at, values }, position) => {
    const before = samples[position - 1];
    if (!before || at - before.at > before.gapMs) runs.push([]);
    const point = [xOf(at), HEIGHT * (1 - values[index] / top)];
    runs.at(-1).push(point.map((value) => value.toFixed(1)));
  });
  const line = (run) => `M${run.join("L")}`;
  const area = (run) => `${line(run)}V${HEIGHT}H${run[0][0]}z`;
  return h(
    "g",
    { class: `series-${index}` },
    h("path.area", { d: runs.map(area).join("") }),
    h("path.line", { d: runs.map(line).join("") }),
  );
}

function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 3, 5, 8, 10].find((step) => step * magnitude >= value);
}
