// The dialog that publishes one message.

import { DEFAULT_EXCHANGE } from "../lib/address.js";
import { path, post } from "../lib/api.js";
import { count } from "../lib/format.js";
import { ask } from "./dialog.js";
import * as field from "./fields.js";

// The API passes over any other, as RabbitMQ's does.
const PROPERTIES = [
  "app_id",
  "cluster_id",
  "content_encoding",
  "content_type",
  "correlation_id",
  "delivery_mode",
  "expiration",
  "headers",
  "message_id",
  "priority",
  "reply_to",
  "timestamp",
  "type",
  "user_id",
];
// Ten years. The broker would shorten a longer one to this.
const DELAY_MAX_MS = 315_360_000_000;

export function publishToQueue(vhost, queue, done) {
  publish({
    vhost,
    exchange: DEFAULT_EXCHANGE,
    title: `Publish to ${queue}`,
    fixedKey: queue,
    done,
  });
}

/** `canDelay` is for an `x-delayed-message` exchange. */
export function publishToExchange(vhost, exchange, title, canDelay, done) {
  publish({ vhost, exchange, title: `Publish to ${title}`, canDelay, done });
}

function publish({ vhost, exchange, title, fixedKey, canDelay, done }) {
  ask({
    title,
    verb: "Publish",
    fields: {
      ...(!fixedKey && { key: field.exact("Routing key") }),
      ...(canDelay && { delay: delayField() }),
      payload: field.lines("Body", { rows: 5 }),
      headers: field.table("Headers", { rows: 2, placeholder: '{"attempt": 1}' }),
      properties: field.table("Properties", {
        rows: 2,
        placeholder: '{"content_type": "application/json"}',
      }),
      persistent: field.check("Persistent", true),
    },
    async submit({ key = fixedKey, payload, ...given }) {
      const properties = propertiesOf(given);
      const { routed } = await post(path("exchanges", vhost, exchange, "publish"), {
        routing_key: key,
        payload,
        payload_encoding: "string",
        properties,
      });
      if (!routed) throw new Error("No queue took the message, so it was dropped.");
      const delay = canDelay && Number(properties.headers["x-delay"]);
      return delay > 0 ? `Published. It will be routed in ${count(delay)} ms.` : "Published.";
    },
    done,
  });
}

function delayField() {
  const hint = "The exchange holds the message for this long, and routes it only then.";
  return field.text("Delay in milliseconds", { type: "number", min: 0, max: DELAY_MAX_MS, hint });
}

/** Refuses whatever would not be sent as it was written. */
function propertiesOf({ properties, headers, delay, persistent }) {
  const unknown = Object.keys(properties).find((name) => !PROPERTIES.includes(name));
  if (unknown !== undefined) {
    const known = PROPERTIES.join(", ");
    throw new Error(`Properties: “${unknown}” is not one. Put it in Headers, or use ${known}.`);
  }
  const nested = properties.headers ?? {};
  if (Object.getPrototypeOf(nested) !== Object.prototype) {
    throw new Error("Properties: headers must be a JSON object.");
  }
  const all = [nested, headers, delay ? { "x-delay": Number(delay) } : {}].flatMap(Object.entries);
  const names = new Set();
  for (const [name] of all) {
    if (names.has(name)) throw new Error(`The header “${name}” is given twice.`);
    names.add(name);
  }
  return { delivery_mode: persistent ? 2 : 1, ...properties, headers: Object.fromEntries(all) };
}
