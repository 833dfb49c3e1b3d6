import { href, hrefIn } from "../lib/address.js";
import { get, path } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { card, empty, facts, link, none, pageHead } from "../parts/blocks.js";
import { limitsCard } from "../parts/limits.js";
import { live } from "../parts/live.js";

const LIMITS = ["max-connections", "max-queues"];

export function vhostPage({ signal, names: [name] }) {
  const [route, limitsRoute] = [path("vhosts", name), path("vhost-limits", name)];
  const body = h("div.stack");
  const load = () => Promise.all([get(route), get(limitsRoute), get(`${route}/permissions`)]);

  function draw([vhost, [limits], permissions]) {
    const users = permissions.map(({ user }) => link(user, href("users", user)));
    const values = {
      Description: vhost.description || none(),
      Messages: count(vhost.messages),
      Users: users.length > 0 ? h("div.row", users) : none(),
    };
    const details = card("Details", [], h("div.body", facts(values)));
    show(body, h("div.columns", details, limitsCard(limitsRoute, LIMITS, limits?.value ?? {})));
  }

  function fail({ status }) {
    if (status !== 404) return;
    show(problem);
    show(body, h("section.card", empty("No such virtual host", "It may have been deleted.")));
  }

  const { problem } = live({ signal, load, draw, fail });
  const queues = h("a.button", { href: hrefIn(name, "queues") }, "Its queues");
  return [pageHead(name, "Virtual host", queues), problem, body];
}
