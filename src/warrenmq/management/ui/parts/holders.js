// Tables of a queue's consumers, and of those who hold unacknowledged messages.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { card, empty, link, nameText, none, status } from "./blocks.js";
import { numberColumn, table } from "./table.js";

const STATES = {
  ready: ["Active"],
  prefetch_full: ["Active, prefetch full", "warn"],
  channel_prefetch_full: ["Active, channel's prefetch full", "warn"],
  no_credit: ["Active, no link credit", "warn"],
  not_reading: ["Active, not reading", "bad"],
  blocked: ["Active, blocked by an alarm", "bad"],
  paused: ["Active, paused by flow control", "warn"],
};

export function consumerState(name) {
  return name === "waiting" ? none("Waiting its turn") : status(...STATES[name]);
}

export function prefetch({ ack_required, prefetch_count }) {
  if (!ack_required) return none("No acks");
  return prefetch_count ? count(prefetch_count) : none("Unlimited");
}

export function consumersCard(user, consumers, total) {
  if (consumers.length === 0) {
    const hint = total === 0 ? "Nothing consumes from this queue." : "No node reports any.";
    return card("Consumers", [], empty("", hint));
  }
  const columns = [
    { title: "Tag", cell: (consumer) => nameText("span", consumer.consumer_tag) },
    ...clientColumns(user),
    { title: "State", cell: (consumer) => consumerState(consumer.state) },
    numberColumn("Prefetch", prefetch),
  ];
  return card("Consumers", [], table(columns, consumers, keyOf), rest(consumers, total));
}

/** `whose` are the first columns: `clientColumns` on a queue's page, the queue on a channel's. */
export function holdersCard(whose, holders, total) {
  const title = "Unacknowledged messages";
  if (holders.length === 0) return card(title, [], empty("", "No client holds any."));
  const columns = [
    ...whose,
    { title: "Taken by", cell: takenBy },
    numberColumn("Messages", (holder) => count(holder.unacknowledged)),
    numberColumn("Oldest delivery", (holder) => duration(holder.oldest_delivery_ms)),
  ];
  return card(title, [], table(columns, holders, keyOf), rest(holders, total));
}

export function clientColumns(user) {
  function client({ channel, client: name, user: owner }) {
    if (channel === null) return none("Another user's");
    const mayOpen = user.isMonitor || owner === user.name;
    return [
      mayOpen ? link(channel, href("channels", channel)) : nameText("span", channel),
      name && h("span.name.small.muted", name),
    ];
  }
  return [
    { title: "Client", cell: client },
    { title: "User", cell: (holder) => holder.user && nameText("span", holder.user) },
  ];
}

function takenBy({ consumer_tag, state }) {
  if (consumer_tag !== null) return nameText("span", consumer_tag);
  return none(state === "fetched" ? "basic.get" : "A cancelled consumer");
}

// Clients that are hidden from this user have no channel to tell them apart.
function keyOf({ node, channel, queue, consumer_tag, state, oldest_delivery_ms }) {
  return [node, channel ?? oldest_delivery_ms, queue, consumer_tag ?? state];
}

function rest(shown, total) {
  const text = `${shown.length} of ${count(total)}, with the oldest deliveries first`;
  return total > shown.length && h("footer", text);
}
