import { href } from "../lib/address.js";
import { get, path } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { card, empty, facts, link, nameText, none, pageHead } from "../parts/blocks.js";
import { consumerState, holdersCard, prefetch } from "../parts/holders.js";
import { live } from "../parts/live.js";
import { numberColumn, table } from "../parts/table.js";
import { mode } from "./channels.js";

const CONSUMERS_SHOWN = 50;

export async function channelPage({ signal, names: [name] }) {
  const content = h("div.stack");

  async function load() {
    try {
      return await get(path("channels", name));
    } catch (error) {
      if (error.status !== 404) throw error;
      return null;
    }
  }

  function draw(channel) {
    if (channel === null) {
      const hint = "It may have been closed, or its node may be down.";
      show(content, h("section.card", empty("No such channel", hint)));
      return;
    }
    const queueLink = (queue) => link(queue, href("queues", channel.vhost, queue));
    const queue = { title: "Queue", cell: (holder) => queueLink(holder.queue) };
    show(
      content,
      detailsCard(channel),
      holdersCard([queue], channel.holders, channel.holder_count),
      consumersCard(channel.consumer_details, queueLink),
    );
  }

  draw(await load());
  const { problem } = live({ signal, load, draw });
  return [pageHead(name, "Channel"), problem, content];
}

function detailsCard(channel) {
  const connection = channel.connection_details.name;
  const search = new URLSearchParams({ search: connection });
  const values = {
    Connection: link(connection, `${href("connections")}?${search}`),
    Client: channel.user_provided_name ?? none("Unnamed"),
    User: channel.user,
    "Virtual host": channel.vhost,
    Node: channel.node,
    Mode: mode(channel),
    Prefetch: channel.prefetch_count || none("Unlimited"),
    "Global prefetch": channel.global_prefetch_count || none("Unlimited"),
    Unacknowledged: count(channel.messages_unacknowledged),
    Unconfirmed: channel.confirm && count(channel.messages_unconfirmed),
    Uncommitted:
      channel.transactional &&
      `${plural(channel.messages_uncommitted, "message")}, ${plural(channel.acks_uncommitted, "ack")}`,
  };
  return card("Details", [], h("div.body", facts(values)));
}

function consumersCard(consumers, queueLink) {
  if (consumers.length === 0) return card("Consumers", [], empty("", "This channel has none."));
  const columns = [
    { title: "Tag", cell: (consumer) => nameText("span", consumer.consumer_tag) },
    { title: "Queue", cell: (consumer) => queueLink(consumer.queue.name) },
    { title: "State", cell: (consumer) => consumerState(consumer.active ? "ready" : "waiting") },
    numberColumn("Prefetch", prefetch),
  ];
  const shown = consumers.slice(0, CONSUMERS_SHOWN);
  return card(
    "Consumers",
    [],
    table(columns, shown, (consumer) => consumer.consumer_tag),
    consumers.length > shown.length && h("footer", `${shown.length} of ${count(consumers.length)}`),
  );
}
