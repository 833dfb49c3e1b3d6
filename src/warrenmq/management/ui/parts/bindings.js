// The bindings that lead into a queue or exchange, or out of an exchange.

import { href } from "../lib/address.js";
import { get, path, post, remove } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { badge, button, card, empty, link, nameText, none, pairs } from "./blocks.js";
import { ask } from "./dialog.js";
import * as field from "./fields.js";
import { live } from "./live.js";
import { lastPage, pager, rowsOn } from "./pager.js";
import { searchBox } from "./search.js";
import { actionsColumn, table } from "./table.js";

// An exchange may have one for each of thousands of queues, and all are loaded.
const EVERY_MS = 10_000;

/** `kind` is "queue" or "exchange". */
export function bindingsInto({ signal, vhost, name, kind }) {
  const isQueue = kind === "queue";
  return bindingsCard({
    signal,
    title: isQueue ? "Bindings" : "Bindings to this exchange",
    hint: isQueue ? "Only the default exchange routes here." : "No exchange routes here.",
    route: isQueue
      ? path("queues", vhost, name, "bindings")
      : path("exchanges", vhost, name, "bindings", "destination"),
    otherEnd: {
      title: "From exchange",
      cell: ({ source }) => link(source, href("exchanges", vhost, source)),
    },
    known: { vhost, destination: name, destination_type: kind },
    fields: () => ({ source: field.exact("From exchange", { required: true }) }),
  });
}

export function bindingsOutOf({ signal, vhost, name }) {
  const target = ({ destination, destination_type: kind }) =>
    h("div.row", link(destination, href(`${kind}s`, vhost, destination)), badge(kind));
  return bindingsCard({
    signal,
    title: "Bindings from this exchange",
    hint: "It routes nowhere yet.",
    route: path("exchanges", vhost, name, "bindings", "source"),
    otherEnd: { title: "To", cell: target },
    known: { vhost, source: name },
    fields: () => ({
      destination_type: field.choice("To a", ["queue", "exchange"]),
      destination: field.exact("Named", { required: true }),
    }),
  });
}

function bindingsCard({ signal, title, hint, route, otherEnd, known, fields }) {
  const body = h("div", empty("", "Loading…"));
  let bindings = [];
  let search = "";
  let page = 1;
  const finder = searchBox("Search bindings", "", (text) => {
    search = text.toLowerCase();
    turnTo(1);
  });
  finder.hidden = true;
  const { problem } = live({
    signal,
    everyMs: EVERY_MS,
    load: () => get(route),
    draw(answer) {
      // The default exchange's binding is implicit, and cannot be removed.
      bindings = answer.filter((binding) => binding.source !== "");
      draw();
    },
  });
  const columns = [
    otherEnd,
    { title: "Routing key", cell: ({ routing_key: key }) => (key ? nameText("code", key) : none()) },
    { title: "Arguments", cell: (binding) => pairs(binding.arguments) },
    actionsColumn((binding) => button("Unbind", () => unbind(binding), "quiet")),
  ];

  function turnTo(number) {
    page = number;
    draw();
  }

  function draw() {
    const found = bindings.filter((each) => textOf(each).toLowerCase().includes(search));
    finder.hidden = bindings.length === 0;
    if (found.length === 0)
      return show(body, empty("", bindings.length > 0 ? "No binding matches." : hint));
    const keyOf = (each) => [
      each.source,
      each.destination_type,
      each.destination,
      each.properties_key,
    ];
    page = Math.min(page, lastPage(found.length));
    show(body, table(columns, rowsOn(page, found), keyOf), pager(page, found.length, turnTo));
  }

  const add = button("Add binding", () => bind(known, fields()));
  return h("div.stack", problem, card(title, [finder, add], body));
}

function textOf(binding) {
  const { source, destination, routing_key } = binding;
  return [source, destination, routing_key, JSON.stringify(binding.arguments)].join("\n");
}

function bind(known, fields) {
  ask({
    title: "Add binding",
    verb: "Bind",
    fields: {
      ...fields,
      routing_key: field.exact("Routing key"),
      extra: field.table("Arguments", { placeholder: '{"x-match": "all", "format": "pdf"}' }),
    },
    async submit({ routing_key, extra, ...ends }) {
      const route = routeOf({ ...known, ...ends });
      // The answer is the same whether or not the binding is new.
      const keys = async () =>
        (await get(route, { columns: "properties_key" })).map((each) => each.properties_key);
      const before = new Set(await keys());
      await post(route, { routing_key, arguments: extra });
      const isNew = (await keys()).some((key) => !before.has(key));
      return isNew ? "Bound." : "That binding exists already, so nothing was changed.";
    },
  });
}

function unbind(binding) {
  ask({
    title: "Remove this binding?",
    text: `${binding.source} will stop routing “${binding.routing_key}” to ${binding.destination}.`,
    verb: "Unbind",
    danger: true,
    submit: () =>
      remove(`${routeOf(binding)}/${path(binding.properties_key)}`).then(() => "Unbound."),
  });
}

function routeOf({ vhost, source, destination, destination_type: kind }) {
  return path("bindings", vhost, "e", source, kind === "queue" ? "q" : "e", destination);
}
