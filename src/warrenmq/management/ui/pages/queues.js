import { go, href } from "../lib/address.js";
import { path, put, vhostNames } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, rate, rateOf } from "../lib/format.js";
import { badge, badges, button, link, nameText, none, pageHead } from "../parts/blocks.js";
import { isOutOfService, queueStatus } from "../parts/copies.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedByBroker } from "../parts/listing.js";
import { numberColumn } from "../parts/table.js";

export async function queuesPage({ signal }) {
  const vhosts = await vhostNames();
  const rateColumn = (title, counter) =>
    numberColumn(
      title,
      (queue) => none(rate(isOutOfService(queue) ? undefined : rateOf(queue, counter))),
      `message_stats.${counter}_details.rate`,
    );
  const countColumn = (title, name) => numberColumn(title, (queue) => count(queue[name]), name);
  const { element } = listing({
    signal,
    vhosts,
    noun: "queues",
    hint: "Queues appear here when clients declare them.",
    load: pagedByBroker((vhost) => path("queues", vhost)),
    keyOf: (queue) => [queue.vhost, queue.name],
    columns: [
      {
        title: "Name",
        sort: "name",
        cell: ({ vhost, name }) => link(name, href("queues", vhost, name)),
      },
      vhosts.length > 1 && {
        title: "Virtual host",
        sort: "vhost",
        cell: (queue) => nameText("span", queue.vhost),
      },
      { title: "Type", sort: "type", cell: features },
      { title: "Leader", sort: "node", cell: leader },
      { title: "State", sort: "state", cell: queueStatus },
      countColumn("Ready", "messages_ready"),
      countColumn("Unacked", "messages_unacknowledged"),
      numberColumn(
        "Oldest",
        ({ oldest_message_age: seconds }) => duration(seconds === null ? NaN : seconds * 1000),
        "oldest_message_age",
      ),
      countColumn("Consumers", "consumers"),
      rateColumn("In", "publish"),
      rateColumn("Out", "deliver_get"),
    ],
  });
  const add = vhosts.length > 0 && button("New queue", () => declare(vhosts), "primary");
  return [pageHead("Queues", "Where messages wait, and on which node.", add), element];
}

export function features(queue) {
  return badges(
    queue.type,
    queue.exclusive ? "exclusive" : !queue.durable && "transient",
    queue.auto_delete && "auto-delete",
    queue.partitions && `${queue.partitions.length} partitions`,
  );
}

export function leader({ node, mirrors, partitions }) {
  const leaders = new Set(partitions?.map((part) => part.node));
  if (leaders.size > 1) return h("span", { title: [...leaders].join(", ") }, `${leaders.size} nodes`);
  if (mirrors.length === 0) return node;
  const others = badge(`+${mirrors.length}`);
  others.title = `Mirrors: ${mirrors.join(", ")}`;
  return [`${node}\u00a0`, others];
}

function declare(vhosts) {
  ask({
    title: "New queue",
    verb: "Create",
    fields: {
      name: field.name(),
      vhost: field.vhost(vhosts),
      type: field.choice("Type", ["classic", "quorum", "stream"], {
        hint: "A policy with ha-mode mirrors a classic queue.",
      }),
      extra: field.table("Arguments", { placeholder: '{"x-message-ttl": 60000}' }),
      durable: field.check("Durable", true),
    },
    async submit({ name, vhost, type, extra, durable }) {
      const isNew = await put(path("queues", vhost, name), {
        durable,
        arguments: { "x-queue-type": type, ...extra },
      });
      go("queues", vhost, name);
      return isNew ? `Created ${name}.` : `${name} exists already, so nothing was changed.`;
    },
  });
}
