import { go, href } from "../lib/address.js";
import { get, path, put, requireAbsent } from "../lib/api.js";
import { badge, badges, button, link, none, pageHead } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedHere } from "../parts/listing.js";

export function usersPage({ signal }) {
  const { element } = listing({
    signal,
    noun: "users",
    load: pagedHere(loadUsers, (user) => [user.name, ...user.tags].join(" ")),
    keyOf: (user) => user.name,
    columns: [
      { title: "Name", sort: "name", cell: ({ name }) => link(name, href("users", name)) },
      { title: "Tags", cell: ({ tags }) => (tags.length > 0 ? badges(tags) : none()) },
      {
        title: "Virtual hosts",
        cell: ({ vhosts }) => vhosts.join(", ") || badge("No access", "warn"),
      },
      { title: "Password", cell: (user) => (user.password_hash ? "Set" : none()) },
    ],
  });
  return [
    pageHead("Users", "Who may log in, and to what.", button("New user", create, "primary")),
    element,
  ];
}

export function tagsField(tags = []) {
  const hint =
    "Separated by commas: management, monitoring, policymaker or administrator. Without one, only AMQP is open.";
  const { element, read } = field.text("Tags", { value: tags.join(", "), hint });
  return {
    element,
    read: () =>
      read()
        .split(/[\s,]+/)
        .filter(Boolean),
  };
}

async function loadUsers() {
  const [users, permissions] = await Promise.all([get("users"), get("permissions")]);
  const byUser = Map.groupBy(permissions, (permission) => permission.user);
  return users.map((user) => ({
    ...user,
    vhosts: (byUser.get(user.name) ?? []).map((each) => each.vhost),
  }));
}

function create() {
  ask({
    title: "New user",
    verb: "Create",
    fields: {
      name: field.text("Name", { required: true }),
      password: field.text("Password", {
        type: "password",
        required: true,
        autocomplete: "new-password",
      }),
      tags: tagsField(),
    },
    async submit({ name, ...account }) {
      await requireAbsent("users", name);
      await put(path("users", name), account);
      go("users", name);
      return `Created ${name}.`;
    },
  });
}
