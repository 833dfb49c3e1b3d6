import { get, path, put, remove, vhostNames } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, exchangeName } from "../lib/format.js";
import { inTitle } from "../lib/names.js";
import { button, nameText, none, pageHead, status } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedHere } from "../parts/listing.js";
import { actionsColumn, numberColumn } from "../parts/table.js";

const TONES = { running: "good", starting: "warn", blocked: "warn", terminated: "bad" };
const KINDS = new Map([
  ["queue", "A queue"],
  ["exchange", "An exchange"],
]);
const ACK_MODES = new Map([
  ["on-confirm", "Once the destination confirms: loses nothing"],
  ["on-publish", "Once it is sent"],
  ["no-ack", "Never"],
]);

export async function shovelsPage({ signal, user }) {
  const vhosts = await vhostNames();
  const actions = (shovel) => [
    button("Restart", () => restart(shovel, refresh), "quiet"),
    button("Delete", () => drop(shovel, refresh), "quiet"),
  ];
  const { element, refresh } = listing({
    signal,
    vhosts,
    noun: "shovels",
    hint: "A shovel moves messages from a queue or an exchange to another, here or elsewhere.",
    load: pagedHere(() => get("shovels")),
    keyOf: (shovel) => [shovel.vhost, shovel.name],
    columns: [
      { title: "Name", sort: "name", cell: (shovel) => named(shovel, vhosts.length > 1) },
      { title: "State", sort: "state", cell: stateOf },
      { title: "From", cell: (shovel) => endOf(shovel, "src") },
      { title: "To", cell: (shovel) => endOf(shovel, "dest") },
      numberColumn("Moved", (shovel) => count(shovel.forwarded), "forwarded"),
      numberColumn("Pending", (shovel) => count(shovel.pending), "pending"),
      user.isPolicymaker && actionsColumn(actions),
    ],
  });
  const add =
    user.isPolicymaker &&
    vhosts.length > 0 &&
    button("New shovel", () => create(vhosts, refresh), "primary");
  return [pageHead("Shovels", "Each runs on one node, and moves if that fails.", add), element];
}

function withNote(main, note) {
  return h("div", h("div", main), note && h("div.small.muted", note));
}

function named({ name, vhost }, showsVhost) {
  return withNote(nameText("strong", name), showsVhost && nameText("span", vhost));
}

function stateOf({ state, blocked_status: blocked, reason, node }) {
  const shown = state === "running" ? blocked : state;
  const note = reason ? h("span.prose", reason) : node && nameText("span", node);
  return withNote(status(shown, TONES[shown]), note);
}

function endOf(shovel, side) {
  const part = (name) => shovel[`${side}_${name}`];
  const exchange = part("exchange") !== undefined && `exchange ${exchangeName(part("exchange"))}`;
  const key = part("exchange_key") !== undefined && `key ${part("exchange_key")}`;
  const what = part("queue") ?? [exchange, key].filter(Boolean).join(", ");
  return withNote(what ? nameText("span", what) : none("As routed"), nameText("span", part("uri")));
}

function endFields(side, label) {
  return {
    [`${side}Uri`]: field.text(`${label} URI`, {
      placeholder: "amqp://user:password@host/vhost",
      hint: "Blank is this virtual host, with your rights. Put spaces between several.",
    }),
    [`${side}Kind`]: field.choice(`${label} type`, KINDS),
    [`${side}Name`]: field.exact(`${label} name`, { required: true }),
    [`${side}Key`]: field.exact(`${label} routing key`, { hint: "For an exchange only." }),
  };
}

function endKeys(side, values) {
  const [uri, kind, name, key] = ["Uri", "Kind", "Name", "Key"].map((part) => values[side + part]);
  if (key && kind === "queue") throw new Error("A routing key goes with an exchange only.");
  const uris = (uri.trim() || `amqp:///${encodeURIComponent(values.vhost)}`).split(/\s+/);
  return {
    [`${side}-uri`]: uris.length > 1 ? uris : uris[0],
    [`${side}-${kind}`]: name,
    ...(key && { [`${side}-exchange-key`]: key }),
  };
}

function create(vhosts, done) {
  ask({
    title: "New shovel",
    verb: "Create",
    fields: {
      name: field.name(),
      vhost: field.vhost(vhosts),
      ...endFields("src", "Source"),
      ...endFields("dest", "Destination"),
      ackMode: field.choice("Acknowledge at the source", ACK_MODES),
      more: field.table("Other keys", { placeholder: '{"src-delete-after": "queue-length"}' }),
    },
    async submit(values, doubt) {
      const { name, vhost, ackMode, more } = values;
      const ends = { ...endKeys("src", values), ...endKeys("dest", values) };
      if ((await get(path("shovels", vhost))).some((shovel) => shovel.name === name)) {
        doubt(`The shovel “${name}” exists already, and would be replaced.`);
      }
      const value = { ...ends, "ack-mode": ackMode, ...more };
      await put(path("parameters", "shovel", vhost, name), { value });
      return `Created ${name}.`;
    },
    done,
  });
}

function restart({ vhost, name }, done) {
  const route = () => path("shovels", "vhost", vhost, name, "restart");
  ask({
    title: `Restart ${inTitle(name)}?`,
    text: "It finishes what is on its way, connects again, and declares what is missing.",
    verb: "Restart",
    submit: () => remove(route()).then(() => `Restarted ${name}.`),
    done,
  });
}

function drop({ vhost, name }, done) {
  ask({
    title: `Delete ${inTitle(name)}?`,
    text: "What it has not moved stays in its source queue. What it holds for an exchange is lost.",
    verb: "Delete",
    danger: true,
    submit: () => remove(path("shovels", "vhost", vhost, name)).then(() => `Deleted ${name}.`),
    done,
  });
}
