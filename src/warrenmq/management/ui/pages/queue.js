import { go } from "../lib/address.js";
import { get, path, remove } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count, duration, rate, rateOf, size } from "../lib/format.js";
import { inTitle } from "../lib/names.js";
import { argumentButtons, argumentFacts } from "../parts/arguments.js";
import { bindingsInto } from "../parts/bindings.js";
import { button, card, empty, facts, none, pageHead, pairs } from "../parts/blocks.js";
import { messageBrowser } from "../parts/browser.js";
import { chart } from "../parts/chart.js";
import { copiesCard, isOutOfService, queueStatus } from "../parts/copies.js";
import { ask } from "../parts/dialog.js";
import { clientColumns, consumersCard, holdersCard } from "../parts/holders.js";
import { live } from "../parts/live.js";
import { publishToQueue } from "../parts/publish.js";
import { streamClients } from "../parts/stream-clients.js";
import { numberColumn, table } from "../parts/table.js";
import { tailCard } from "../parts/tail.js";
import { whyCard } from "../parts/why.js";
import { features, leader } from "./queues.js";

export async function queuePage({ signal, user, names: [vhost, name] }) {
  const route = path("queues", vhost, name);
  const details = h("div.stack");
  const clients = h("div.stack");
  const diagnosis = h("div");
  const messages = messageBrowser({ signal, route });
  const rates = chart("Message rates", ["Published", "Delivered"], rate);
  const depths = chart("Queued messages", ["Ready", "Unacknowledged"], count);

  const load = () =>
    Promise.all([get(route, { disable_consumer_details: true }), get(`${route}/why`)]);

  function draw([queue, why]) {
    const isDown = isOutOfService(queue);
    rates.add(
      ["publish", "deliver_get"].map((counter) => (isDown ? undefined : rateOf(queue, counter))),
    );
    depths.add([queue.messages_ready, queue.messages_unacknowledged]);
    show(diagnosis, whyCard(why));
    const settings = settingsCard(queue, messages.reload);
    if (queue.partitions) show(details, settings, partitionsCard(queue));
    else show(details, h("div.columns", settings, copiesCard("Copies", queue)));
    show(
      clients,
      consumersCard(user, why.consumers, why.consumer_count),
      holdersCard(clientColumns(user), why.holders, why.holder_count),
    );
  }

  let isStream;
  try {
    const first = await load();
    isStream = first[0].type === "stream";
    draw(first);
  } catch (error) {
    if (error.status !== 404) throw error;
    return [pageHead(name), h("section.card", empty("No such queue", "It may have been deleted."))];
  }
  const { problem } = live({ signal, everyMs: 1000, load, draw });
  return [
    pageHead(
      name,
      `${isStream ? "Stream" : "Queue"} in virtual host ${vhost}`,
      !isStream && button("Browse messages", messages.open, "primary"),
      button("Publish", () => publishToQueue(vhost, name, messages.reload)),
      !isStream && button("Move dead letters back", messages.replayAll),
      !isStream && button("Purge", () => purge(route, name, messages.reload)),
      button("Delete", () => drop(route, name)),
    ),
    problem,
    diagnosis,
    h("div.columns", rates.element, depths.element),
    details,
    isStream && streamClients({ signal, vhost, name }),
    clients,
    bindingsInto({ signal, vhost, name, kind: "queue" }),
    tailCard({ signal, route }),
    // A page of them is many screens long.
    !isStream && messages.element,
  ];
}

function settingsCard(queue, changed) {
  const values = {
    State: queueStatus(queue),
    Type: features(queue),
    Size: size(queue.message_bytes ?? queue.message_bytes_ready),
    Offsets:
      queue.first_offset >= 0 && `${count(queue.first_offset)} to ${count(queue.committed_offset)}`,
    Segments: Boolean(queue.segments) && count(queue.segments),
    "Oldest message":
      Number.isFinite(queue.oldest_message_age) && duration(queue.oldest_message_age * 1000),
    ...argumentFacts(queue),
    Policy: [queue.policy, queue.operator_policy].filter(Boolean).join(", ") || none(),
    "From policy":
      Boolean(queue.policy || queue.operator_policy) && pairs(queue.effective_policy_definition),
  };
  return card("Details", argumentButtons(queue, changed), h("div.body", facts(values)));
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

function purge(route, name, done) {
  ask({
    title: `Purge ${inTitle(name)}?`,
    text: "Every ready message is deleted for good. Those that consumers hold unacknowledged stay.",
    verb: "Purge",
    danger: true,
    submit: () => remove(`${route}/contents`).then(() => `Purged ${name}.`),
    done,
  });
}

function drop(route, name) {
  ask({
    title: `Delete ${inTitle(name)}?`,
    text: "Its messages and bindings are deleted for good, and its consumers are cancelled.",
    verb: "Delete",
    danger: true,
    submit: () => remove(route).then(() => `Deleted ${name}.`),
    done: () => go("queues"),
  });
}
