import { go, href } from "../lib/address.js";
import { IF_NEW, get, path, put } from "../lib/api.js";
import { badge, badges, button, link, nameText, none, pageHead } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedHere } from "../parts/listing.js";

// Any other is stored, but allows nothing.
const TAGS = ["management", "monitoring", "policymaker", "administrator", "impersonator"];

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
        cell: ({ vhosts }) =>
          vhosts.length > 0 ? nameText("span", vhosts.join(", ")) : badge("No access", "warn"),
      },
      { title: "Password", cell: (user) => (user.password_hash ? "Set" : none()) },
    ],
  });
  return [
    pageHead("Users", "Who may log in, and to what.", button("New user", create, "primary")),
    element,
  ];
}

/** `isOwn` is for the account of whoever is logged in. */
export function tagsField(present = [], isOwn = false) {
  const hint =
    "Separated by commas: management, monitoring, policymaker or administrator. Without one, only AMQP is open.";
  const { element, read } = field.text("Tags", {
    value: present.join(", "),
    autocapitalize: "off",
    hint,
  });

  function readTags(doubt) {
    // A tag that was set elsewhere may hold a space or a comma.
    if (read() === present.join(", ")) return present;
    const tags = read().match(/[^\s,]+/g) ?? [];
    if (isOwn && present.includes("administrator") && !tags.includes("administrator")) {
      throw new Error(
        "Tags: without “administrator” you would lock yourself out. Another administrator can remove it, or warrenctl.",
      );
    }
    const unknown = tags.find((tag) => !TAGS.includes(tag) && !present.includes(tag));
    if (unknown) doubt(`Tags: “${unknown}” is not a known tag, and allows nothing.`);
    return tags;
  }

  return { element, read: readTags };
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
      name: field.name(),
      password: field.text("Password", {
        type: "password",
        required: true,
        autocomplete: "new-password",
      }),
      tags: tagsField(),
    },
    async submit({ name, ...account }) {
      await put(path("users", name), account, IF_NEW);
      go("users", name);
      return `Created ${name}.`;
    },
  });
}
