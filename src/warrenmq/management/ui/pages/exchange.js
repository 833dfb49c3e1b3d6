import { DEFAULT_EXCHANGE, go } from "../lib/address.js";
import { get, path, remove } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { exchangeName, rate, rateOf } from "../lib/format.js";
import { inTitle } from "../lib/names.js";
import { bindingsInto, bindingsOutOf } from "../parts/bindings.js";
import { button, card, empty, facts, none, notice, pageHead, pairs } from "../parts/blocks.js";
import { messageBrowser } from "../parts/browser.js";
import { chart } from "../parts/chart.js";
import { copiesCard } from "../parts/copies.js";
import { ask } from "../parts/dialog.js";
import { live } from "../parts/live.js";
import { messagePathCard } from "../parts/message-path.js";
import { publishToExchange } from "../parts/publish.js";
import { tailCard } from "../parts/tail.js";
import { features } from "./exchanges.js";

export async function exchangePage({ signal, names: [vhost, name] }) {
  const route = path("exchanges", vhost, name);
  const details = h("div.body");
  const copies = h("div.stack");
  const rates = chart("Message rates", ["In", "Routed"], rate);

  function draw(exchange) {
    rates.add([rateOf(exchange, "publish_in"), rateOf(exchange, "publish_out")]);
    const values = {
      Type: features(exchange),
      Arguments: pairs(exchange.arguments),
      Policy: exchange.policy || none(),
    };
    show(details, facts(values));
    const kept = exchange.delayed ?? exchange.history;
    show(copies, kept && copiesCard(exchange.delayed ? "Delayed messages" : "Recent history", kept));
  }

  let exchange;
  try {
    exchange = await get(route);
  } catch (error) {
    if (error.status !== 404) throw error;
    return [
      pageHead(name),
      h("section.card", empty("No such exchange", "It may have been deleted.")),
    ];
  }
  draw(exchange);
  const { problem } = live({ signal, everyMs: 1000, load: () => get(route), draw });
  const title = exchangeName(exchange.name);
  const canDelay = exchange.type === "x-delayed-message";
  const messages = exchange.delayed && messageBrowser({ signal, route, delayed: true });
  const publish = () => publishToExchange(vhost, name, title, canDelay, messages?.reload);
  const bindings =
    name === DEFAULT_EXCHANGE
      ? [notice("It routes to the queue that the routing key names, and takes no bindings.")]
      : [
          bindingsOutOf({ signal, vhost, name }),
          bindingsInto({ signal, vhost, name, kind: "exchange" }),
        ];
  return [
    pageHead(
      title,
      `Exchange in virtual host ${vhost}`,
      !exchange.internal && button("Publish", publish, "primary"),
      messages && button("Browse messages", messages.open),
      !name.startsWith("amq.") && button("Delete", () => drop(route, exchange)),
    ),
    problem,
    h("div.columns", rates.element, card("Details", [], details)),
    (exchange.delayed || exchange.history) && copies,
    messagePathCard(vhost, name),
    tailCard({ signal, route }),
    ...bindings,
    messages?.element,
  ];
}

function drop(route, { name, delayed }) {
  const lost = delayed ? "bindings and its waiting messages" : "bindings";
  ask({
    title: `Delete ${inTitle(name)}?`,
    text: `Its ${lost} go with it, and a channel that publishes to it will be closed.`,
    verb: "Delete",
    danger: true,
    submit: () => remove(route).then(() => `Deleted ${name}.`),
    done: () => go("exchanges"),
  });
}
