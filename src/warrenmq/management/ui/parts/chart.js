// A line chart of the last minute of what a page has polled.

import { h, show } from "../lib/dom.js";
import { compact } from "../lib/format.js";

const SPAN_MS = 60_000;
// A longer silence is drawn as a gap, not as a guess.
const GAP_MS = 8000;
const WIDTH = 600;
const HEIGHT = 100;

/** Returns `{ element, add(values) }`, with one value for each of `labels`. */
export function chart(title, labels, format) {
  const element = h("section.card.chart", { "aria-label": title });
  let samples = [];

  function draw(now, latest) {
    const top = roundUp(Math.max(...samples.flatMap((sample) => sample.values), 1));
    const reading = (label, index) =>
      h("div", { class: `series-${index}` }, h("dt", label), h("dd", format(latest[index])));
    const plot = h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
      h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
      labels.map((_, index) => series(samples, index, now, top)).reverse(),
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
        h("div.times", h("span", "1 min ago"), h("span", "now")),
      ),
    );
  }

  function add(values) {
    const now = performance.now();
    if (values.every(Number.isFinite)) samples.push({ at: now, values });
    samples = samples.filter((sample) => now - sample.at <= SPAN_MS);
    draw(now, values);
  }

  add(labels.map(() => undefined));
  return { element, add };
}

function series(samples, index, now, top) {
  const runs = [];
  samples.forEach(({ at, values }, position) => {
    if (position === 0 || at - samples[position - 1].at > GAP_MS) runs.push([]);
    const point = [WIDTH * (1 - (now - at) / SPAN_MS), HEIGHT * (1 - values[index] / top)];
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
