import { IF_NEW, get, path, put, remove, vhostNames } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { inTitle } from "../lib/names.js";
import { badge, button, card, empty, nameText, pageHead, pairs, status } from "../parts/blocks.js";
import { ask, askToEdit } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedHere } from "../parts/listing.js";
import { live, refreshPage } from "../parts/live.js";
import { actionsColumn, numberColumn, table } from "../parts/table.js";

const UPSTREAMS = "parameters/federation-upstream";
const TONES = { running: "good", starting: "warn", error: "bad" };

const routeOf = ({ vhost, name }) => path("parameters", "federation-upstream", vhost, name);
const urisOf = (value) => [value.uri].flat();
// Without the user and the password, and without the query, which may have a key's password.
const inPublic = (uri) => uri.replace(/\?.*/, "").replace(/\/\/.*@/, "//");

export async function federationPage({ signal, user }) {
  const vhosts = await vhostNames();
  const mayAdd = user.isPolicymaker && vhosts.length > 0;
  const add = mayAdd && button("New upstream", () => create(vhosts), "primary");
  return [
    pageHead(
      "Federation",
      "A policy with federation-upstream or federation-upstream-set links what it matches.",
      add,
    ),
    links(signal, vhosts, user),
    user.isPolicymaker && upstreams(signal, vhosts, user),
  ];
}

function links(signal, vhosts, user) {
  const load = async () =>
    (await get("federation-links")).map((link) => ({ ...link, name: link[link.type] }));
  const state = (link) => [
    status(link.status, TONES[link.status]),
    (link.error || link.obstacle) && nameText("p.small.muted", link.error || link.obstacle),
  ];
  return listing({
    signal,
    vhosts,
    noun: "links",
    hint: "Add an upstream, and a policy that names it.",
    load: pagedHere(load, (link) => `${link.name} ${link.upstream}`),
    keyOf: (link) => [link.id, link.node],
    columns: [
      {
        title: "Name",
        sort: "name",
        cell: (link) => h("div.row", h("strong.name", link.name), badge(link.type)),
      },
      vhosts.length > 1 && { title: "Virtual host", sort: "vhost", cell: (link) => link.vhost },
      { title: "Upstream", sort: "upstream", cell: (link) => link.upstream },
      { title: "From", cell: (link) => link[`upstream_${link.type}`] },
      { title: "Node", sort: "node", cell: (link) => link.node },
      { title: "State", sort: "status", cell: state },
      numberColumn("Forwarded", (link) => count(link.forwarded), "forwarded"),
      user.isPolicymaker && actionsColumn((link) => button("Restart", () => restart(link), "quiet")),
    ],
  }).element;
}

function upstreams(signal, vhosts, user) {
  const body = h("div", empty("", "Loading…"));
  const columns = [
    { title: "Name", cell: ({ name }) => h("strong.name", name) },
    vhosts.length > 1 && { title: "Virtual host", cell: ({ vhost }) => vhost },
    { title: "URI", cell: ({ value }) => urisOf(value).map(inPublic).join(", ") },
    { title: "Options", cell: ({ value: { uri: _, ...options } }) => pairs(options) },
    actionsColumn((upstream) => [
      button("Edit", () => edit(upstream, user), "quiet"),
      button("Delete", () => drop(upstream), "quiet"),
    ]),
  ];
  const draw = (rows) =>
    show(
      body,
      rows.length > 0
        ? table(columns, rows, ({ vhost, name }) => [vhost, name])
        : empty("No upstreams", "An upstream is another broker, or another virtual host."),
    );
  const { problem } = live({ signal, load: () => get(UPSTREAMS), draw });
  return h("div.stack", problem, card("Upstreams", null, body));
}

function valueFields({ uri, ...options }) {
  return {
    uris: field.lines("URIs", {
      required: !uri,
      placeholder: "amqp://user:password@host/vhost",
      hint: uri ? "Leave it blank to keep those that it has." : "One on each line, to try in turn.",
    }),
    options: field.table("Options", {
      value: options,
      rows: 4,
      hint: "Such as max-hops, expires, message-ttl, prefetch-count, exchange and queue.",
    }),
  };
}

function bodyOf({ uris, options }, formerUri) {
  const given = uris.split(/\s+/).filter(Boolean);
  const uri = given.length > 1 ? given : (given[0] ?? formerUri);
  return { value: { ...options, uri } };
}

function create(vhosts) {
  ask({
    title: "New upstream",
    verb: "Create",
    fields: { name: field.name(), vhost: field.vhost(vhosts), ...valueFields({}) },
    submit: (given) =>
      put(routeOf(given), bodyOf(given), IF_NEW).then(() => `Created ${given.name}.`),
    done: refreshPage,
  });
}

function edit(upstream, user) {
  const route = routeOf(upstream);
  // Anyone else is shown its URIs without their passwords, and so must give them again.
  const mayKeep = (setter) => user.isAdministrator || setter === user.name;
  askToEdit(route, ({ value, set_by }, ifUnchanged) => ({
    title: `Edit ${inTitle(upstream.name)}`,
    verb: "Save",
    fields: valueFields({ ...value, uri: mayKeep(set_by) && value.uri }),
    submit: (given) =>
      put(route, bodyOf(given, value.uri), ifUnchanged).then(() => `Saved ${upstream.name}.`),
    done: refreshPage,
  }));
}

function drop(upstream) {
  ask({
    title: `Delete ${inTitle(upstream.name)}?`,
    text: "Its links stop, and what waits upstream for a federated exchange is deleted.",
    verb: "Delete",
    danger: true,
    submit: () => remove(routeOf(upstream)).then(() => `Deleted ${upstream.name}.`),
    done: refreshPage,
  });
}

function restart({ vhost, id, node, name }) {
  const route = path("federation-links", "vhost", vhost, id, node, "restart");
  ask({
    title: `Restart the link of ${inTitle(name)}?`,
    text: "It connects again, and its messages wait upstream meanwhile.",
    verb: "Restart",
    submit: () => remove(route).then(() => `Restarted the link of ${name}.`),
    done: refreshPage,
  });
}
