import { href } from "../lib/address.js";
import { path, vhostNames } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, rate, rateOf } from "../lib/format.js";
import { badges, link, nameText, none, pageHead } from "../parts/blocks.js";
import { listing, pagedByBroker } from "../parts/listing.js";
import { numberColumn } from "../parts/table.js";

export async function channelsPage({ signal }) {
  const vhosts = await vhostNames();
  const plain = (title, name) => ({ title, sort: name, cell: (row) => nameText("span", row[name]) });
  const countColumn = (title, name) => numberColumn(title, (row) => count(row[name]), name);
  const rateColumn = (title, counter) =>
    numberColumn(
      title,
      (channel) => none(rate(rateOf(channel, counter))),
      `message_stats.${counter}_details.rate`,
    );
  const { element } = listing({
    signal,
    vhosts,
    noun: "channels",
    searchLabel: "Search by address or port",
    hint: "Channels appear here when clients open them.",
    load: pagedByBroker((vhost) => (vhost ? path("vhosts", vhost, "channels") : "channels")),
    keyOf: (channel) => [channel.node, channel.name],
    columns: [
      { title: "Channel", sort: "name", cell: nameAndClient },
      plain("User", "user"),
      vhosts.length > 1 && plain("Virtual host", "vhost"),
      { title: "Mode", cell: mode },
      countColumn("Consumers", "consumer_count"),
      countColumn("Unacked", "messages_unacknowledged"),
      countColumn("Unconfirmed", "messages_unconfirmed"),
      rateColumn("In", "publish"),
      rateColumn("Out", "deliver_get"),
    ],
  });
  return [pageHead("Channels", "What each client publishes, consumes and holds."), element];
}

export function mode({ confirm, transactional }) {
  if (!confirm && !transactional) return none("Plain");
  return badges(confirm && "confirms", transactional && "transactions");
}

function nameAndClient({ name, user_provided_name }) {
  return [
    link(name, href("channels", name)),
    user_provided_name && h("span.name.small.muted", user_provided_name),
  ];
}
