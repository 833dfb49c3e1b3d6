import { href } from "../lib/address.js";
import { path, remove, vhostNames } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, plural, size } from "../lib/format.js";
import { badge, button, pageHead, status } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { listing, pagedByBroker } from "../parts/listing.js";
import { actionsColumn, numberColumn } from "../parts/table.js";

export async function connectionsPage({ signal, user }) {
  const vhosts = await vhostNames();
  const plain = (title, name) => ({ title, sort: name, cell: (connection) => connection[name] });
  const mayClose = (connection) => user.isAdministrator || connection.user === user.name;
  const { element, refresh } = listing({
    signal,
    vhosts,
    noun: "connections",
    searchLabel: "Search by address or port",
    hint: "Clients appear here when they connect to any node.",
    load: pagedByBroker((vhost) => (vhost ? path("vhosts", vhost, "connections") : "connections")),
    keyOf: (connection) => [connection.node, connection.name],
    columns: [
      { title: "Client", sort: "name", cell: client },
      plain("User", "user"),
      vhosts.length > 1 && plain("Virtual host", "vhost"),
      plain("Node", "node"),
      { title: "State", sort: "state", cell: state },
      numberColumn("Channels", channels, "channels"),
      numberColumn("Received", (connection) => size(connection.recv_oct), "recv_oct"),
      numberColumn("Sent", (connection) => size(connection.send_oct), "send_oct"),
      numberColumn(
        "Age",
        (connection) => duration(Date.now() - connection.connected_at),
        "connected_at",
      ),
      actionsColumn(
        (each) => mayClose(each) && button("Close", () => close(each.name, refresh), "quiet"),
      ),
    ],
  });
  return [pageHead("Connections", "The clients of every node."), element];
}

function client({ peer_host, peer_port, user_provided_name, client_properties, ssl, protocol }) {
  const label = user_provided_name || client_properties?.product;
  return [
    h(
      "div.row",
      h("strong.name", `${peer_host}:${peer_port}`),
      protocol && protocol !== "AMQP 0-9-1" && badge(protocol),
      ssl && badge("TLS", "good"),
    ),
    label && h("span.name.small.muted", String(label)),
  ];
}

function channels({ name, channels: number }) {
  const address = `${href("channels")}?${new URLSearchParams({ search: name })}`;
  const label = `${plural(number, "channel")} of ${name}`;
  return number ? h("a", { href: address, "aria-label": label }, count(number)) : count(number);
}

function state({ state: name = "starting" }) {
  return status(name[0].toUpperCase() + name.slice(1), name !== "running" && "warn");
}

function close(name, done) {
  ask({
    title: "Close this connection?",
    text: `${name} is closed, and the messages that it has not acknowledged go back to their queues.`,
    verb: "Close connection",
    danger: true,
    submit: () => remove(path("connections", name)).then(() => "Closed the connection."),
    done,
  });
}
