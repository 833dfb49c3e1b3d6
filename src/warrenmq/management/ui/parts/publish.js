// The dialog that publishes one message.

import { DEFAULT_EXCHANGE } from "../lib/address.js";
import { path, post } from "../lib/api.js";
import { ask } from "./dialog.js";
import * as field from "./fields.js";

export function publishToQueue(vhost, queue, done) {
  publish({
    vhost,
    exchange: DEFAULT_EXCHANGE,
    title: `Publish to ${queue}`,
    fixedKey: queue,
    done,
  });
}

export function publishToExchange(vhost, exchange, title) {
  publish({ vhost, exchange, title: `Publish to ${title}` });
}

function publish({ vhost, exchange, title, fixedKey, done }) {
  ask({
    title,
    verb: "Publish",
    fields: {
      ...(fixedKey ? {} : { key: field.text("Routing key") }),
      payload: field.lines("Body", { rows: 5 }),
      headers: field.table("Headers", { rows: 2, placeholder: '{"attempt": 1}' }),
      properties: field.table("Properties", {
        rows: 2,
        placeholder: '{"content_type": "application/json"}',
      }),
      persistent: field.check("Persistent", true),
    },
    async submit({ key = fixedKey, payload, headers, properties, persistent }) {
      const { routed } = await post(path("exchanges", vhost, exchange, "publish"), {
        routing_key: key,
        payload,
        payload_encoding: "string",
        properties: { delivery_mode: persistent ? 2 : 1, headers, ...properties },
      });
      if (!routed) throw new Error("No queue took the message, so it was dropped.");
      return "Published.";
    },
    done,
  });
}
