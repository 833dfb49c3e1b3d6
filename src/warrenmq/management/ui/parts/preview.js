// What a change would do, as its dialog shows it before the change is made.

import { preview } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, exchangeName } from "../lib/format.js";
import { badge, badges, none, notice } from "./blocks.js";

/** For the `preview` of `ask`. The arguments are those of the call that would make the change. */
export async function previewOf(method, route, body) {
  const found = await preview(method, route, body);
  const unlisted = found.queues_changed + found.exchanges_changed - found.effects.length;
  const content = h(
    "section.preview",
    { "aria-label": "Preview" },
    found.warnings.map((text) => notice(text, "warn")),
    h("p", found.notes.join(" ")),
    found.effects.length > 0 &&
      h(
        "ul.effects",
        { tabindex: 0, "aria-label": "What would change" },
        found.effects.map(effectItem),
        unlisted > 0 && h("li.muted", `And ${count(unlisted)} more.`),
      ),
  );
  const isHarmful = found.effects.some(
    (effect) => effect.dropped > 0 || effect.copies_removed.length > 0,
  );
  return { content, danger: isHarmful };
}

function effectItem(effect) {
  const about = effect.is_estimate ? "about " : "";
  const changes = Object.entries({
    policy: effect.policy.map((name) => name || null),
    "operator policy": effect.operator_policy.map((name) => name || null),
    ...effect.settings,
  }).filter(([, [before, after]]) => before !== after);
  return h(
    "li",
    h(
      "div.row",
      h("strong", exchangeName(effect.name)),
      none(`${effect.kind} in ${effect.vhost}`),
      effect.dropped > 0 && badge(`drops ${about}${count(effect.dropped)}`, "bad"),
      effect.dead_lettered > 0 &&
        badge(`dead-letters ${about}${count(effect.dead_lettered)}`, "warn"),
      effect.copies_removed.map((node) => badge(`leaves ${node}`, "warn")),
    ),
    badges(
      changes.map(([key, [before, after]]) =>
        h("code.pair", none(`${key}: `), `${valueText(before)} → ${valueText(after)}`),
      ),
    ),
  );
}

function valueText(value) {
  return value === "" ? '""' : String(value ?? "none");
}
