// Shows one browsed or tailed message. Its values come as text, and are never turned into numbers.

import { h } from "../lib/dom.js";
import { exchangeName, plural, size } from "../lib/format.js";
import { indented } from "../lib/indent.js";
import { badge, badges, facts, none, pairs } from "./blocks.js";

const STATES = {
  ready: ["Ready"],
  unacked: ["Unacknowledged", "warn"],
  delayed: ["Delayed"],
  dead: ["Being dead-lettered", "warn"],
};
// The year 10000. A later timestamp is most likely in milliseconds, against the protocol.
const SECONDS_MAX = 253_402_300_800;

/** `title` and `actions` are the ends of its first line. */
export function messageView(message, title, actions) {
  const { headers, properties, death } = message;
  const deaths = headers.find(({ name, type }) => name === "x-death" && type === "array");
  const others = headers.filter((header) => header !== deaths);
  const { timestamp } = properties;
  const marks = badges(
    message.state && badge(...STATES[message.state]),
    message.redelivered && "redelivered",
    message.delivery_count > 0 && `returned ${plural(message.delivery_count, "time")}`,
    size(message.payload_bytes),
    message.payload_encoding === "base64" && "shown as Base64",
    message.truncated && badge("only its start is shown", "warn"),
    death && badge(`${death.reason} in ${death.source}`, "warn"),
  );
  return h(
    "article.message",
    h("div.row", title, marks, h("span.end", actions)),
    celeryTask(message),
    body(message),
    facts({
      Exchange: exchangeName(message.exchange),
      "Routing key": message.routing_key || none(),
      Due: Boolean(message.due_at) && date(message.due_at),
      Expires: Boolean(message.expires_at) && date(message.expires_at),
      Properties:
        Object.keys(properties).length > 0 &&
        pairs({ ...properties, ...(timestamp && { timestamp: dateOfSeconds(timestamp) }) }),
      Headers: others.length > 0 && entries(others),
      Deaths: deaths?.value.map((each) =>
        h("div", each.type === "table" ? entries(each.value) : textOf(each)),
      ),
    }),
  );
}

function body({ payload, payload_bytes, payload_encoding, truncated }) {
  if (payload_bytes === 0) return none("The body is empty.");
  const isWholeText = payload_encoding === "string" && !truncated;
  // It scrolls, so the keyboard must be able to reach it.
  return h("pre", { tabindex: 0 }, (isWholeText && indented(payload)) || payload);
}

/** Celery's protocol 2, whose headers describe the call however the body is serialised. */
function celeryTask({ headers }) {
  const text = (wanted) => {
    const header = headers.find(({ name, type }) => name === wanted && type !== "void");
    return header && textOf(header);
  };
  if (!text("task") || !text("id") || !text("lang")) return undefined;
  const code = (name) => text(name) && h("code", text(name));
  return facts({
    "Celery task": h("strong", text("task")),
    Arguments: code("argsrepr"),
    Keywords: code("kwargsrepr"),
    "Task id": code("id"),
    Retries: text("retries"),
    "Not before": text("eta"),
  });
}

/** Not by way of an object, as a table may have a name twice. */
function entries(table) {
  return badges(table.map((entry) => h("code.pair", none(`${entry.name}: `), textOf(entry))));
}

function textOf({ type, value }, isNested = false) {
  const nested = (item) => textOf(item, true);
  if (type === "array") return `[${value.map(nested).join(", ")}]`;
  if (type === "table") return `{${value.map((e) => `${e.name}: ${nested(e)}`).join(", ")}}`;
  if (type === "timestamp") return dateOfSeconds(value);
  if (type === "void") return "null";
  return isNested && type === "longstr" ? JSON.stringify(value) : value;
}

function dateOfSeconds(digits) {
  const seconds = Number(digits);
  return seconds < SECONDS_MAX ? `${date(seconds * 1000)} (${digits})` : digits;
}

function date(milliseconds) {
  if (milliseconds >= SECONDS_MAX * 1000) return "After the year 9999";
  return `${new Date(milliseconds).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}
