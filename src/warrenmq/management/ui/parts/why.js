// What holds a queue up, and what to do about it, from the broker's `why`.

import { h } from "../lib/dom.js";
import { card, notice, status } from "./blocks.js";

const SEVERITIES = { stopped: ["Stopped", "bad"], warning: ["Warning", "warn"], note: ["Note"] };

export function whyCard({ summary, contents, findings, unreachable }) {
  const gap = `No answer from ${unreachable.join(", ")}, so clients there are left out.`;
  return card(
    "Diagnosis",
    [],
    h(
      "div.body.why",
      findings.length === 0 && h("h3", status(summary)),
      findings.map(finding),
      h("p.muted", contents),
      unreachable.length > 0 && notice(gap, "warn"),
    ),
  );
}

function finding({ severity, title, detail, advice }) {
  const [label, tone] = SEVERITIES[severity];
  return h(
    "div.finding",
    { class: tone },
    h("h3", h("span.badge", { class: tone }, label), title),
    h("p", detail),
    h("p", h("strong", "What to do: "), advice),
  );
}
