// "Where would this go?": draws the way that a message would take, without publishing it.

import { DEFAULT_EXCHANGE, href } from "../lib/address.js";
import { path, post } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { exchangeName, plural } from "../lib/format.js";
import { badge, card, none, notice, pairs } from "./blocks.js";
import * as field from "./fields.js";

const WAYS = {
  publish: "published with",
  binding: "bound by",
  default: "named by",
  alternate: "alternate exchange, with",
  expired: "if it expires, with",
  rejected: "if it is rejected, with",
};
const TONES = { queued: "good", unroutable: "warn", missing: "bad", cycle: "bad" };

export function messagePathCard(vhost, exchange) {
  const result = h("div.stack", { "aria-live": "polite" });
  const form = field.form({
    fields: {
      key: field.text("Routing key to try"),
      headers: field.table("Headers to try", { rows: 1, placeholder: '{"CC": ["another.key"]}' }),
    },
    footer: h("div.row", h("button.button", { type: "submit" }, "Show the path")),
    async submit({ key, headers }) {
      show(result);
      const route = path("exchanges", vhost, exchange, "route");
      const found = await post(route, { routing_key: key, properties: { headers } });
      show(
        result,
        summary(found),
        tree(vhost, found.steps),
        found.is_cut_short && h("p.muted", "Further steps are left out."),
      );
    },
  });
  return card("Where would this go?", [], h("div.body.stack", form, result));
}

function summary({ queues, delayed_queues, possible_queues }) {
  const parts = [
    queues.length > 0 && plural(queues.length, "queue"),
    delayed_queues.length > 0 && `${plural(delayed_queues.length, "queue")} after its delay`,
    possible_queues.length > 0 && `by chance some of ${plural(possible_queues.length, "queue")}`,
  ].filter(Boolean);
  if (parts.length === 0) return notice("It would reach no queue.", "warn");
  return notice(`It would reach ${parts.join(", and ")}. Nothing was published.`);
}

/** Each step goes under the last one of less depth. */
function tree(vhost, steps) {
  const lists = [h("ul.path")];
  for (const step of steps) {
    const onward = h("ul");
    const isDeath = step.via === "expired" || step.via === "rejected";
    lists[step.depth].append(h("li", { class: isDeath && "death" }, box(vhost, step), onward));
    lists[step.depth + 1] = onward;
  }
  return h("div.scroll", lists[0]);
}

function box(vhost, { kind, name, type, via, key, outcome, notes, arguments: terms }) {
  const title = exchangeName(name);
  const address = href(`${kind}s`, vhost, name || DEFAULT_EXCHANGE);
  return h(
    "div.step",
    { class: TONES[outcome] },
    h(
      "div.small",
      none(`${WAYS[via]} `),
      key ? h("code", key) : none("no key"),
      Object.keys(terms).length > 0 && [" ", pairs(terms)],
    ),
    h(
      "div.row",
      h("strong", type ? h("a", { href: address }, title) : title),
      badge(`${type} ${kind}`.trim()),
    ),
    notes.length > 0 && h("p.small", notes.join(" ")),
  );
}
