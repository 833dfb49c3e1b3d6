import { go } from "../lib/address.js";
import { get, path, put, remove, vhostNames } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { inTitle } from "../lib/names.js";
import { badges, button, card, empty, facts, none, pageHead } from "../parts/blocks.js";
import { ask, askToEdit } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { limitsCard } from "../parts/limits.js";
import { live } from "../parts/live.js";
import { permissionsCard, topicPermissionsCard } from "../parts/permissions.js";
import { tagsField } from "./users.js";

const LIMITS = ["max-connections", "max-channels"];

export function userPage({ signal, user: viewer, names: [name] }) {
  const route = path("users", name);
  const isOwn = name === viewer.name;
  const body = h("div.stack");
  const load = () =>
    Promise.all([
      get(route),
      get(`${route}/permissions`),
      get(`${route}/topic-permissions`),
      vhostNames(),
    ]);

  function draw([account, permissions, topicPermissions, vhosts]) {
    const limits = limitsCard(path("user-limits", name), LIMITS, account.limits);
    show(
      body,
      h("div.columns", accountCard(account, isOwn), limits),
      permissionsCard(name, permissions, vhosts),
      topicPermissionsCard(name, topicPermissions, vhosts),
    );
  }

  function fail({ status }) {
    if (status !== 404) return;
    show(problem);
    show(body, h("section.card", empty("No such user", "It may have been deleted.")));
  }

  const { problem } = live({ signal, load, draw, fail });
  const deleter = !isOwn && button("Delete", () => drop(route, name));
  return [pageHead(name, "User", deleter), problem, body];
}

function accountCard(account, isOwn) {
  const values = {
    Tags: account.tags.length > 0 ? badges(account.tags) : none(),
    Password: account.password_hash ? "Set" : none(),
  };
  return card(
    "Account",
    button("Edit account", () => edit(account.name, isOwn)),
    h("div.body", facts(values)),
  );
}

function edit(name, isOwn) {
  const route = path("users", name);
  const passwordField = (label, hint) =>
    field.text(label, { type: "password", autocomplete: "new-password", hint });
  askToEdit(route, (account, ifUnchanged) => ({
    title: `Edit ${inTitle(name)}`,
    verb: "Save",
    fields: {
      tags: tagsField(account.tags, isOwn),
      password: passwordField("New password", "Leave it blank to keep the present one."),
      ...(isOwn && {
        repeated: passwordField("New password again", "A new password ends your session."),
      }),
    },
    async submit({ tags, password, repeated = password }) {
      if (repeated !== password) throw new Error("The two passwords differ.");
      await put(route, password ? { tags, password } : { tags }, ifUnchanged);
      return `Saved ${name}.`;
    },
  }));
}

function drop(route, name) {
  ask({
    title: `Delete ${inTitle(name)}?`,
    text: "The user's permissions go too, and the user's connections are closed.",
    verb: "Delete",
    danger: true,
    submit: () => remove(route).then(() => `Deleted ${name}.`),
    done: () => go("users"),
  });
}
