import { href } from "../lib/address.js";
import { get, path, put, remove, requireAbsent } from "../lib/api.js";
import { count } from "../lib/format.js";
import { badge, button, link, none, pageHead } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedHere } from "../parts/listing.js";
import { actionsColumn, numberColumn } from "../parts/table.js";

export function vhostsPage({ signal }) {
  const named = ({ name }) =>
    link(name, `${href("queues")}?${new URLSearchParams({ vhost: name })}`);
  const { element, refresh } = listing({
    signal,
    noun: "virtual hosts",
    hint: "Clients need one to connect to.",
    load: pagedHere(loadVhosts),
    keyOf: (vhost) => vhost.name,
    columns: [
      { title: "Name", sort: "name", cell: named },
      { title: "Description", cell: (vhost) => vhost.description || none("–") },
      { title: "Users", cell: ({ users }) => users.join(", ") || badge("No users", "warn") },
      numberColumn("Messages", (vhost) => count(vhost.messages), "messages"),
      actionsColumn(({ name }) => button("Delete", () => drop(name, refresh), "quiet")),
    ],
  });
  const add = button("New virtual host", () => create(refresh), "primary");
  return [
    pageHead("Virtual hosts", "Each has queues, exchanges and permissions of its own.", add),
    element,
  ];
}

async function loadVhosts() {
  const [vhosts, permissions] = await Promise.all([get("vhosts"), get("permissions")]);
  const byVhost = Map.groupBy(permissions, (permission) => permission.vhost);
  return vhosts.map((vhost) => ({
    ...vhost,
    users: (byVhost.get(vhost.name) ?? []).map((each) => each.user),
  }));
}

function create(done) {
  ask({
    title: "New virtual host",
    verb: "Create",
    fields: {
      name: field.text("Name", { required: true }),
      description: field.text("Description"),
    },
    async submit({ name, description }) {
      await requireAbsent("vhosts", name);
      await put(path("vhosts", name), { description });
      return `Created ${name}.`;
    },
    done,
  });
}

function drop(name, done) {
  ask({
    title: `Delete ${name}?`,
    text: "All its queues, messages, exchanges, policies and permissions are deleted for good.",
    verb: "Delete",
    danger: true,
    fields: { typed: field.text("Type its name to confirm", { required: true }) },
    async submit({ typed }) {
      if (typed !== name) throw new Error(`That is not “${name}”.`);
      await remove(path("vhosts", name));
      return `Deleted ${name}.`;
    },
    done,
  });
}
