import { go } from "../lib/address.js";
import { get, path, put, remove, vhostNames } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { badges, button, card, empty, facts, none, pageHead } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { live } from "../parts/live.js";
import { actionsColumn, table } from "../parts/table.js";
import { tagsField } from "./users.js";

const RIGHTS = { configure: "Configure", write: "Write", read: "Read" };

export async function userPage({ signal, user: viewer, names: [name] }) {
  const route = path("users", name);
  const vhosts = await vhostNames();
  const body = h("div.stack");
  const { problem, refresh } = live({
    signal,
    load: () => Promise.all([get(route), get(`${route}/permissions`)]),
    draw: ([account, permissions]) =>
      show(
        body,
        accountCard(account, refresh),
        permissionsCard(name, permissions, vhosts, refresh),
      ),
  });
  const deleter = name !== viewer.name && button("Delete", () => drop(route, name));
  return [pageHead(name, "User", deleter), problem, body];
}

function accountCard(account, done) {
  const values = {
    Tags: account.tags.length > 0 ? badges(account.tags) : none(),
    Password: account.password_hash ? "Set" : none(),
  };
  return card(
    "Account",
    button("Edit account", () => edit(account, done)),
    h("div.body", facts(values)),
  );
}

function permissionsCard(name, permissions, vhosts, done) {
  const columns = [
    { title: "Virtual host", cell: ({ vhost }) => h("strong.name", vhost) },
    ...Object.entries(RIGHTS).map(([right, title]) => ({
      title,
      cell: (permission) =>
        permission[right] ? h("code.name", permission[right]) : none("Nothing"),
    })),
    actionsColumn((permission) => [
      button("Edit", () => grant(name, [permission.vhost], permission, done), "quiet"),
      button("Revoke", () => revoke(permission, done), "quiet"),
    ]),
  ];
  const closed = vhosts.filter(
    (vhost) => !permissions.some((permission) => permission.vhost === vhost),
  );
  return card(
    "Permissions",
    closed.length > 0 && button("Grant access", () => grant(name, closed, {}, done)),
    permissions.length > 0
      ? table(columns, permissions, (permission) => permission.vhost)
      : empty("No access", "This user cannot connect to any virtual host."),
  );
}

function edit({ name, tags, password_hash, hashing_algorithm }, done) {
  ask({
    title: `Edit ${name}`,
    verb: "Save",
    fields: {
      tags: tagsField(tags),
      password: field.text("New password", {
        type: "password",
        autocomplete: "new-password",
        hint: "Leave it blank to keep the present one.",
      }),
    },
    async submit(values) {
      await put(
        path("users", name),
        values.password ? values : { tags: values.tags, password_hash, hashing_algorithm },
      );
      return `Saved ${name}.`;
    },
    done,
  });
}

function grant(name, vhosts, present, done) {
  const patterns = Object.entries(RIGHTS).map(([right, title]) => [
    right,
    field.text(title, { value: present[right] ?? ".*" }),
  ]);
  ask({
    title: `Permissions of ${name}`,
    text: "Each is a regular expression for the names of queues and exchanges. A blank one allows nothing.",
    verb: "Save",
    fields: { vhost: field.choice("Virtual host", vhosts), ...Object.fromEntries(patterns) },
    submit: ({ vhost, ...rights }) =>
      put(path("permissions", vhost, name), rights).then(() => "Saved the permissions."),
    done,
  });
}

function revoke({ vhost, user }, done) {
  ask({
    title: `Revoke access to ${vhost}?`,
    text: `${user} will no longer be able to use this virtual host.`,
    verb: "Revoke",
    danger: true,
    submit: () => remove(path("permissions", vhost, user)).then(() => "Revoked."),
    done,
  });
}

function drop(route, name) {
  ask({
    title: `Delete ${name}?`,
    text: "The user's permissions go too, and the user's connections are closed.",
    verb: "Delete",
    danger: true,
    submit: () => remove(route).then(() => `Deleted ${name}.`),
    done: () => go("users"),
  });
}
