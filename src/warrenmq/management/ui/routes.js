// The sections of the UI. `#/queues` opens a section's `list`, and `#/queues/vhost/name` its `item`.
//
// A page is a function of `{ user, signal, names }` that gives elements, or a promise of them.
// `signal` aborts when the user leaves it.

import { mapPage } from "./map/page.js";
import { channelPage } from "./pages/channel.js";
import { channelsPage } from "./pages/channels.js";
import { connectionsPage } from "./pages/connections.js";
import { definitionsPage } from "./pages/definitions.js";
import { exchangePage } from "./pages/exchange.js";
import { exchangesPage } from "./pages/exchanges.js";
import { federationPage } from "./pages/federation.js";
import { policiesPage } from "./pages/policies.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { shovelsPage } from "./pages/shovels.js";
import { userPage } from "./pages/user.js";
import { usersPage } from "./pages/users.js";
import { vhostPage } from "./pages/vhost.js";
import { vhostsPage } from "./pages/vhosts.js";

const SECTIONS = [
  { name: "cluster", title: "Cluster", list: mapPage },
  { name: "queues", title: "Queues", list: queuesPage, item: queuePage, depth: 2 },
  { name: "exchanges", title: "Exchanges", list: exchangesPage, item: exchangePage, depth: 2 },
  { name: "connections", title: "Connections", list: connectionsPage },
  { name: "channels", title: "Channels", list: channelsPage, item: channelPage, depth: 1 },
  { name: "policies", title: "Policies", list: policiesPage, needs: "isPolicymaker" },
  { name: "shovels", title: "Shovels", list: shovelsPage, needs: "seesBridges" },
  { name: "federation", title: "Federation", list: federationPage, needs: "seesBridges" },
  {
    name: "users",
    title: "Users",
    list: usersPage,
    item: userPage,
    depth: 1,
    needs: "isAdministrator",
  },
  {
    name: "vhosts",
    title: "Virtual hosts",
    list: vhostsPage,
    item: vhostPage,
    depth: 1,
    needs: "isAdministrator",
  },
  { name: "definitions", title: "Definitions", list: definitionsPage, needs: "isAdministrator" },
];

export function sectionsFor(user) {
  return SECTIONS.filter(({ needs }) => !needs || user[needs]);
}

/** `page` is undefined where the address names nothing that the user may see. */
export function route(user, [first, ...names]) {
  const section = sectionsFor(user).find(({ name }) => name === (first || "cluster"));
  if (names.length === 0) return { section, page: section?.list, names };
  const namesAnItem = names.length === section?.depth && names.every(Boolean);
  return { section, page: namesAnItem ? section.item : undefined, names };
}
