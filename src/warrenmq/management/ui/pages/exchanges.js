import { DEFAULT_EXCHANGE, go, href } from "../lib/address.js";
import { path, put, vhostNames } from "../lib/api.js";
import { count, exchangeName, rate, rateOf } from "../lib/format.js";
import { badges, button, link, nameText, none, pageHead } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedByBroker } from "../parts/listing.js";
import { numberColumn } from "../parts/table.js";

const TYPES = [
  "direct",
  "topic",
  "fanout",
  "headers",
  "x-consistent-hash",
  "x-delayed-message",
  "x-local-random",
  "x-modulus-hash",
  "x-random",
  "x-recent-history",
];

export async function exchangesPage({ signal }) {
  const vhosts = await vhostNames();
  const named = ({ vhost, name }) =>
    link(exchangeName(name), href("exchanges", vhost, name || DEFAULT_EXCHANGE));
  const rateColumn = (title, counter) =>
    numberColumn(
      title,
      (exchange) => none(rate(rateOf(exchange, counter))),
      `message_stats.${counter}_details.rate`,
    );
  const { element } = listing({
    signal,
    vhosts,
    noun: "exchanges",
    hint: "Your user has no permissions in any virtual host.",
    load: pagedByBroker((vhost) => path("exchanges", vhost)),
    keyOf: (exchange) => [exchange.vhost, exchange.name],
    columns: [
      { title: "Name", sort: "name", cell: named },
      vhosts.length > 1 && {
        title: "Virtual host",
        sort: "vhost",
        cell: (exchange) => nameText("span", exchange.vhost),
      },
      { title: "Type", sort: "type", cell: features },
      { title: "Policy", cell: ({ policy }) => (policy ? nameText("span", policy) : none("–")) },
      rateColumn("In", "publish_in"),
      rateColumn("Out", "publish_out"),
    ],
  });
  const add = vhosts.length > 0 && button("New exchange", () => declare(vhosts), "primary");
  return [pageHead("Exchanges", "Open one to see and change its bindings.", add), element];
}

export function features({ type, durable, auto_delete, internal, delayed }) {
  return badges(
    type,
    !durable && "transient",
    auto_delete && "auto-delete",
    internal && "internal",
    delayed && `${count(delayed.messages)} waiting`,
  );
}

function declare(vhosts) {
  ask({
    title: "New exchange",
    verb: "Create",
    fields: {
      name: field.name(),
      vhost: field.vhost(vhosts),
      type: field.choice("Type", TYPES, {
        hint: 'x-delayed-message needs an argument such as "x-delayed-type": "direct".',
      }),
      extra: field.table("Arguments", { placeholder: '{"alternate-exchange": "unrouted"}' }),
      durable: field.check("Durable", true),
      internal: field.check("Internal: only other exchanges may route to it"),
    },
    async submit({ name, vhost, extra, ...settings }) {
      const isNew = await put(path("exchanges", vhost, name), {
        ...settings,
        arguments: extra,
      });
      go("exchanges", vhost, name);
      return isNew ? `Created ${name}.` : `${name} exists already, so nothing was changed.`;
    },
  });
}
