// Shows the messages at the head of a queue.

import { post } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { exchangeName, size } from "../lib/format.js";
import { badge, badges, button, card, empty, facts, none, pairs } from "./blocks.js";
import { ask } from "./dialog.js";
import * as field from "./fields.js";

// A larger body is cut short, as it would be slow to show and too long to read.
const BODY_SHOWN_BYTES = 50_000;

/** Returns `{ element, clear }`. */
export function peekCard(route) {
  const list = h("div");
  const clear = () => show(list, empty("", "Peek to see the messages at the head of the queue."));

  function peek() {
    ask({
      title: "Peek at messages",
      text: "They are fetched and put back. That marks them as redelivered, and counts towards a delivery limit.",
      verb: "Peek",
      fields: { count: field.number("How many", { value: 10, min: 1, max: 100 }) },
      async submit({ count }) {
        const request = {
          count,
          ackmode: "ack_requeue_true",
          encoding: "auto",
          truncate: BODY_SHOWN_BYTES,
        };
        const messages = await post(`${route}/get`, request);
        show(list, messages.length > 0 ? messages.map(message) : empty("", "No message is ready."));
      },
    });
  }

  clear();
  return { element: card("Messages", button("Peek", peek), list), clear };
}

function message(
  { exchange, routing_key, properties, payload, payload_bytes, payload_encoding },
  index,
) {
  const { headers: { "x-death": deaths, ...headers } = {}, ...others } = properties;
  const death = deaths?.[0];
  const marks = badges(
    size(payload_bytes),
    payload_encoding === "base64" && "shown as Base64",
    payload_bytes > BODY_SHOWN_BYTES && badge(`first ${size(BODY_SHOWN_BYTES)} shown`, "warn"),
    death?.queue && badge(`${death.reason} in ${death.queue}`, "warn"),
  );
  const unlessEmpty = (values) => Object.keys(values).length > 0 && pairs(values);
  return h(
    "article.message",
    h("div.row", h("h3", `Message ${index + 1}`), marks),
    payload ? h("pre", payload) : none("The body is empty."),
    facts({
      Exchange: exchangeName(exchange),
      "Routing key": routing_key || none(),
      Properties: unlessEmpty(others),
      Headers: unlessEmpty(headers),
      Deaths: Array.isArray(deaths) && deaths.map((each) => h("div", pairs(each))),
    }),
  );
}
