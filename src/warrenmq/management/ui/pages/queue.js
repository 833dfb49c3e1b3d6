import { go } from "../lib/address.js";
import { get, path, post, remove } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count, plural, rate, rateOf, size } from "../lib/format.js";
import { argumentFacts } from "../parts/arguments.js";
import { bindingsInto } from "../parts/bindings.js";
import { button, card, empty, facts, none, notice, pageHead, pairs } from "../parts/blocks.js";
import { chart } from "../parts/chart.js";
import { copiesCard, isOutOfService, queueStatus } from "../parts/copies.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { live } from "../parts/live.js";
import { peekCard } from "../parts/peek.js";
import { publishToQueue } from "../parts/publish.js";
import { numberColumn, table } from "../parts/table.js";
import { features, leader } from "./queues.js";

const CONSUMERS_SHOWN = 50;

export async function queuePage({ signal, names: [vhost, name] }) {
  const route = path("queues", vhost, name);
  const details = h("div.stack");
  const consumers = h("div");
  const warning = h("div.stack");
  const rates = chart("Message rates", ["Published", "Delivered"], rate);
  const depths = chart("Queued messages", ["Ready", "Unacknowledged"], count);

  function draw(queue) {
    const isDown = isOutOfService(queue);
    rates.add(
      ["publish", "deliver_get"].map((counter) => (isDown ? undefined : rateOf(queue, counter))),
    );
    depths.add([queue.messages_ready, queue.messages_unacknowledged]);
    const trouble =
      queue.state === "suspended"
        ? "This queue is suspended after repeated internal errors. See the logs of its nodes."
        : `This queue's leader, ${queue.node}, does not answer.`;
    show(warning, isDown && notice(trouble, "bad"));
    if (queue.partitions) show(details, settingsCard(queue), partitionsCard(queue));
    else show(details, h("div.columns", settingsCard(queue), copiesCard("Copies", queue)));
    show(consumers, consumersCard(queue.consumer_details ?? []));
  }

  try {
    draw(await get(route));
  } catch (error) {
    if (error.status !== 404) throw error;
    return [pageHead(name), h("section.card", empty("No such queue", "It may have been deleted."))];
  }
  const { problem, refresh } = live({ signal, everyMs: 1000, load: () => get(route), draw });
  const peek = peekCard(route);
  const changed = () => {
    peek.clear();
    refresh();
  };
  return [
    pageHead(
      name,
      `Queue in virtual host ${vhost}`,
      button("Publish", () => publishToQueue(vhost, name, refresh), "primary"),
      button("Move dead letters back", () => replay(route, changed)),
      button("Purge", () => purge(route, name, changed)),
      button("Delete", () => drop(route, name)),
    ),
    problem,
    warning,
    h("div.columns", rates.element, depths.element),
    details,
    peek.element,
    bindingsInto({ signal, vhost, name, kind: "queue" }),
    consumers,
  ];
}

function settingsCard(queue) {
  const values = {
    State: queueStatus(queue),
    Type: features(queue),
    Size: size(queue.message_bytes ?? queue.message_bytes_ready),
    ...argumentFacts(path("queues", queue.vhost, queue.name), queue),
    Policy: [queue.policy, queue.operator_policy].filter(Boolean).join(", ") || none(),
    "From policy":
      Boolean(queue.policy || queue.operator_policy) && pairs(queue.effective_policy_definition),
  };
  return card("Details", [], h("div.body", facts(values)));
}

function partitionsCard({ partitions }) {
  const columns = [
    numberColumn("No.", (part) => String(part.partition)),
    { title: "Leader", cell: leader },
    { title: "State", cell: queueStatus },
    numberColumn("Ready", (part) => count(part.messages_ready)),
    numberColumn("Unacked", (part) => count(part.messages_unacknowledged)),
    partitions.some((part) => part.single_active_consumer_tag) && {
      title: "Active consumer",
      cell: (part) => h("span.name", part.single_active_consumer_tag),
    },
  ].filter(Boolean);
  return card(
    "Partitions",
    [],
    table(columns, partitions, (part) => part.partition),
  );
}

function consumersCard(consumers) {
  if (consumers.length === 0)
    return card("Consumers", [], empty("", "Nothing consumes from this queue."));
  const columns = [
    { title: "Tag", cell: (consumer) => h("span.name", consumer.consumer_tag) },
    { title: "Channel", cell: (consumer) => consumer.channel_details.name },
    { title: "Acknowledges", cell: (consumer) => (consumer.ack_required ? "Yes" : "No") },
    numberColumn("Prefetch", (consumer) => consumer.prefetch_count || none("Unlimited")),
  ];
  const keyOf = (consumer) => [consumer.channel_details.name, consumer.consumer_tag];
  const rest =
    consumers.length > CONSUMERS_SHOWN &&
    h("footer", `${CONSUMERS_SHOWN} of ${count(consumers.length)}`);
  return card("Consumers", [], table(columns, consumers.slice(0, CONSUMERS_SHOWN), keyOf), rest);
}

function replay(route, done) {
  ask({
    title: "Move dead letters back",
    text: "Each goes to the queue where it last died, and leaves this one once that is confirmed. Other messages stay.",
    verb: "Move",
    fields: { limit: field.text("At most", { type: "number", min: 1, placeholder: "All" }) },
    async submit({ limit }) {
      const { moved, skipped, reason } = await post(
        `${route}/replay`,
        limit ? { count: Number(limit) } : {},
      );
      return `Moved ${plural(moved, "message")} back.${skipped > 0 ? ` Left ${count(skipped)}: ${reason}` : ""}`;
    },
    done,
  });
}

function purge(route, name, done) {
  ask({
    title: `Purge ${name}?`,
    text: "Every ready message is deleted for good. Those that consumers hold unacknowledged stay.",
    verb: "Purge",
    danger: true,
    submit: () => remove(`${route}/contents`).then(() => `Purged ${name}.`),
    done,
  });
}

function drop(route, name) {
  ask({
    title: `Delete ${name}?`,
    text: "Its messages and bindings are deleted for good, and its consumers are cancelled.",
    verb: "Delete",
    danger: true,
    submit: () => remove(route).then(() => `Deleted ${name}.`),
    done: () => go("queues"),
  });
}
