// A user's permissions in virtual hosts, and on topic exchanges.

import { DEFAULT_EXCHANGE } from "../lib/address.js";
import { IF_NEW, get, path, put, remove } from "../lib/api.js";
import { exchangeName } from "../lib/format.js";
import { button, card, empty, nameText, none } from "./blocks.js";
import { ask, askToEdit } from "./dialog.js";
import * as field from "./fields.js";
import { actionsColumn, table } from "./table.js";

const RIGHTS = { configure: "Configure", write: "Write", read: "Read" };
const TOPIC_RIGHTS = { write: "Write", read: "Read" };
const HINT =
  "Each is a regular expression for the names of queues and exchanges. A blank one allows nothing.";
const TOPIC_HINT =
  "Each is a regular expression for the routing keys that may be published, or bound. A blank one allows nothing.";

const vhostColumn = { title: "Virtual host", cell: ({ vhost }) => nameText("strong", vhost) };
const routeOf = ({ vhost, user }) => path("permissions", vhost, user);
const topicRouteOf = ({ vhost, user, exchange }) =>
  path("topic-permissions", vhost, user, exchange || DEFAULT_EXCHANGE);

export function permissionsCard(user, permissions, vhosts) {
  const columns = [
    vhostColumn,
    ...patternColumns(RIGHTS),
    actionsColumn((permission) => [
      button("Edit", () => edit(permission), "quiet"),
      button("Revoke", () => revoke(permission), "quiet"),
    ]),
  ];
  const open = new Set(permissions.map((permission) => permission.vhost));
  const closed = vhosts.filter((vhost) => !open.has(vhost));
  return card(
    "Permissions",
    closed.length > 0 && button("Grant access", () => grant(user, closed)),
    permissions.length > 0
      ? table(columns, permissions, (permission) => permission.vhost)
      : empty("No access", "This user cannot connect to any virtual host."),
  );
}

export function topicPermissionsCard(user, permissions, vhosts) {
  const columns = [
    vhostColumn,
    { title: "Exchange", cell: ({ exchange }) => nameText("span", exchangeName(exchange)) },
    ...patternColumns(TOPIC_RIGHTS),
    actionsColumn((permission) => [
      button("Edit", () => editTopic(permission), "quiet"),
      button("Remove", () => removeTopic(permission), "quiet"),
    ]),
  ];
  return card(
    "Topic permissions",
    vhosts.length > 0 && button("Restrict an exchange", () => addTopic(user, vhosts)),
    permissions.length > 0
      ? table(columns, permissions, ({ vhost, exchange }) => [vhost, exchange])
      : empty("", "No routing key is restricted."),
  );
}

function patternColumns(rights) {
  return Object.entries(rights).map(([right, title]) => ({
    title,
    cell: (permission) => (permission[right] ? nameText("code", permission[right]) : none("Nothing")),
  }));
}

function patternFields(rights, present = {}) {
  return Object.fromEntries(
    Object.entries(rights).map(([right, title]) => [
      right,
      field.exact(title, { value: present[right] ?? ".*" }),
    ]),
  );
}

async function save(route, permission, condition) {
  await put(route, permission, condition);
  return "Saved the permissions.";
}

function grant(user, vhosts) {
  ask({
    title: `Permissions of ${user}`,
    text: HINT,
    verb: "Save",
    fields: { vhost: field.vhost(vhosts), ...patternFields(RIGHTS) },
    submit: ({ vhost, ...rights }) => save(routeOf({ vhost, user }), rights, IF_NEW),
  });
}

function edit(permission) {
  askToEdit(routeOf(permission), (present, ifUnchanged) => ({
    title: `Permissions of ${present.user} in ${present.vhost}`,
    text: HINT,
    verb: "Save",
    fields: patternFields(RIGHTS, present),
    submit: (rights) => save(routeOf(present), rights, ifUnchanged),
  }));
}

function revoke(permission) {
  ask({
    title: `Revoke access to ${permission.vhost}?`,
    text: `${permission.user} will no longer be able to use this virtual host.`,
    verb: "Revoke",
    danger: true,
    submit: () => remove(routeOf(permission)).then(() => "Revoked."),
  });
}

function addTopic(user, vhosts) {
  ask({
    title: `Topic permissions of ${user}`,
    text: TOPIC_HINT,
    verb: "Save",
    fields: {
      vhost: field.vhost(vhosts),
      exchange: field.exact("Exchange", { required: true, placeholder: "amq.topic" }),
      ...patternFields(TOPIC_RIGHTS),
    },
    async submit({ vhost, ...permission }, doubt) {
      const { exchange } = permission;
      if (!(await isTopicExchange(vhost, exchange))) {
        doubt(`${vhost} has no topic exchange “${exchange}”, so this restricts nothing yet.`);
      }
      return save(topicRouteOf({ vhost, user, exchange }), permission, IF_NEW);
    },
  });
}

async function isTopicExchange(vhost, name) {
  const similar = await get(path("exchanges", vhost), { name, columns: "name,type,arguments" });
  return similar.some(
    (each) => each.name === name && [each.type, each.arguments["x-delayed-type"]].includes("topic"),
  );
}

function editTopic(permission) {
  askToEdit(topicRouteOf(permission), ([present], ifUnchanged) => ({
    title: `Permissions of ${present.user} on ${exchangeName(present.exchange)}`,
    text: TOPIC_HINT,
    verb: "Save",
    fields: patternFields(TOPIC_RIGHTS, present),
    submit: (rights) =>
      save(topicRouteOf(present), { exchange: present.exchange, ...rights }, ifUnchanged),
  }));
}

function removeTopic(permission) {
  ask({
    title: `Remove the restriction on ${exchangeName(permission.exchange)}?`,
    text: `${permission.user} will be able to use any routing key there.`,
    verb: "Remove",
    danger: true,
    submit: () => remove(topicRouteOf(permission)).then(() => "Removed."),
  });
}
