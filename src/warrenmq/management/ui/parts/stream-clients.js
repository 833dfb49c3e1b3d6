// A stream's publishers and consumers that speak the stream protocol.

import { get, path } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { card, none, status } from "./blocks.js";
import { live } from "./live.js";
import { numberColumn, table } from "./table.js";

const SHOWN = 50;
const ACTIVITY = { up: "Reading", single_active: "The active one", waiting: "Waiting its turn" };

const clientColumn = {
  title: "Client",
  cell: ({ connection_details: { peer_host, peer_port, user } }) => [
    h("strong.name", `${peer_host}:${peer_port}`),
    h("div.name.small.muted", user),
  ],
};

const PUBLISHER_COLUMNS = [
  clientColumn,
  { title: "Name", cell: (each) => each.reference || none() },
  numberColumn("Published", (each) => count(each.published)),
  numberColumn("Confirmed", (each) => count(each.confirmed)),
  numberColumn("Refused", (each) => count(each.errored)),
];

const CONSUMER_COLUMNS = [
  clientColumn,
  { title: "Name", cell: (each) => each.properties.name || none() },
  { title: "State", cell: (each) => status(ACTIVITY[each.activity_status]) },
  numberColumn("Offset", (each) => count(each.offset)),
  numberColumn("Behind by", (each) => count(each.offset_lag)),
  numberColumn("Credit", (each) => count(each.credits)),
];

/** Shows nothing while the stream has no such client. */
export function streamClients({ signal, vhost, name }) {
  const element = h("div.stack");
  const load = (kind) => get(path("stream", kind, vhost, name), { page: 1, page_size: SHOWN });
  live({
    signal,
    load: () => Promise.all([load("publishers"), load("consumers")]),
    draw: ([publishers, consumers]) =>
      show(
        element,
        clientsCard("Stream publishers", PUBLISHER_COLUMNS, publishers, "publisher_id"),
        clientsCard("Stream consumers", CONSUMER_COLUMNS, consumers, "subscription_id"),
      ),
  });
  return element;
}

function clientsCard(title, columns, { items, total_count }, id) {
  const keyOf = (each) => [each.connection_details.name, each[id]];
  const more = total_count > items.length && h("footer", `The first of ${count(total_count)}.`);
  return items.length > 0 && card(title, [], table(columns, items, keyOf), more);
}
