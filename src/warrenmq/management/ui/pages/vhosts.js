import { href, hrefIn } from "../lib/address.js";
import { IF_NEW, get, path, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { inTitle } from "../lib/names.js";
import { badge, button, link, nameText, none, pageHead } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedHere } from "../parts/listing.js";
import { actionsColumn, numberColumn } from "../parts/table.js";

export function vhostsPage({ signal }) {
  const named = ({ name }) => link(name, hrefIn(name, "queues"));
  const { element } = listing({
    signal,
    noun: "virtual hosts",
    hint: "Clients need one to connect to.",
    load: pagedHere(loadVhosts),
    keyOf: (vhost) => vhost.name,
    columns: [
      { title: "Name", sort: "name", cell: named },
      {
        title: "Description",
        cell: ({ description }) => (description ? nameText("span", description) : none("–")),
      },
      {
        title: "Users",
        cell: ({ users }) =>
          users.length > 0 ? nameText("span", users.join(", ")) : badge("No users", "warn"),
      },
      numberColumn("Messages", (vhost) => count(vhost.messages), "messages"),
      actionsColumn(({ name }) => [
        h("a.button.quiet", { href: href("vhosts", name) }, "Limits"),
        button("Delete", () => drop(name), "quiet"),
      ]),
    ],
  });
  const add = button("New virtual host", create, "primary");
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

function create() {
  ask({
    title: "New virtual host",
    verb: "Create",
    fields: {
      name: field.name(),
      description: field.text("Description"),
    },
    async submit({ name, description }) {
      await put(path("vhosts", name), { description }, IF_NEW);
      return `Created ${name}.`;
    },
  });
}

function drop(name) {
  ask({
    title: `Delete ${inTitle(name)}?`,
    text: "All its queues, messages, exchanges, policies and permissions are deleted for good.",
    verb: "Delete",
    danger: true,
    fields: { typed: field.text("Type its name to confirm", { required: true }) },
    async submit({ typed }) {
      if (typed !== name) throw new Error(`That is not “${name}”.`);
      await remove(path("vhosts", name));
      return `Deleted ${name}.`;
    },
  });
}
