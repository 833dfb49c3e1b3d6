// Shows what passes through a queue or an exchange, while it is asked to.

import { get, post, remove } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { clock, count, plural, size } from "../lib/format.js";
import { badge, badges, button, card, empty, facts, none, notice } from "./blocks.js";
import { messageView } from "./message.js";

const SECONDS = 300;
const COUNT = 10_000;
const BODY_BYTES = 4096;
const EVERY_MS = 500;
const MESSAGES_KEPT = 100;
const EVENTS = {
  publish: "Published",
  deliver: "Delivered",
  dead_letter: "Dead letter",
  delay_over: "Delay over",
};
const ENDINGS = {
  seconds: `Ended after ${SECONDS / 60} minutes`,
  count: `Ended at ${plural(COUNT, "message")}`,
};

/** `route` is that of the queue or the exchange. */
export function tailCard({ signal, route }) {
  const path = `${route}/tail`;
  const action = h("div");
  const report = h("div");
  // Its items are added and never redrawn, so that one that has been opened stays so.
  const list = h("div.tail-list");
  let current;

  async function start() {
    const run = { seen: 0, skipped: 0, withheld: 0, unwatched: new Set(), state: "Starting" };
    current = run;
    show(list);
    draw(run);
    try {
      let page = await post(path, { seconds: SECONDS, count: COUNT, truncate: BODY_BYTES });
      while (current === run) {
        take(run, page);
        if (!page.cursor) break;
        await new Promise((resume) => setTimeout(resume, EVERY_MS));
        if (current === run) page = await get(path, { cursor: page.cursor });
      }
      // Should this fail, the tail ends by itself in a few seconds.
      const { cursor } = page;
      if (cursor) remove(`${path}?${new URLSearchParams({ cursor })}`).catch(() => {});
    } catch (error) {
      run.problem = error.message;
    }
    if (current === run) stop();
  }

  function stop() {
    const run = current;
    current = undefined;
    if (run) draw({ ...run, state: run.ending ?? "Stopped" });
  }

  function take(run, { messages, skipped, withheld, unwatched, ended_by }) {
    run.seen += messages.length;
    run.skipped += skipped;
    run.withheld += withheld;
    for (const node of unwatched) run.unwatched.add(node);
    run.state = "Watching";
    run.ending = ENDINGS[ended_by];
    list.prepend(...messages.slice(-MESSAGES_KEPT).map(item).reverse());
    while (list.children.length > MESSAGES_KEPT) list.lastChild.remove();
    draw(run);
  }

  function draw(run) {
    show(action, current ? button("Stop", stop) : button("Start", start));
    const hint = "See messages as they pass, on every node. That takes and changes none.";
    show(report, run ? summary(run) : empty("", hint));
  }

  signal.addEventListener("abort", stop);
  draw();
  return card("Tail", action, report, list);
}

function summary({ state, seen, skipped, withheld, unwatched, problem }) {
  const parts = [
    `${plural(seen, "message")}${seen > MESSAGES_KEPT ? `, the last ${MESSAGES_KEPT} listed` : ""}`,
    skipped > 0 && `${count(skipped)} skipped, as they came too fast`,
    withheld > 0 && `${count(withheld)} that you may not read`,
  ];
  return h(
    "div.stack.tail-report",
    h("p.muted", h("span", { role: "status" }, state), `: ${parts.filter(Boolean).join("; ")}.`),
    unwatched.size > 0 &&
      notice(`Not watched all the time, so some may be missing: ${[...unwatched].join(", ")}.`, "warn"),
    problem && notice(problem, "bad"),
  );
}

function item(message) {
  const { event, redelivered, queues, more_queues: more, user } = message;
  const tone = event === "dead_letter" || redelivered ? "warn" : event === "deliver" && "good";
  const isText = message.payload_encoding === "string";
  const view = messageView(message);
  view.append(
    facts({
      Queues: queues.length > 0 ? badges(queues, more > 0 && `${count(more)} more`) : none(),
      Node: message.node,
      Client: user && `${user}, ${message.connection || "over HTTP"}`,
    }),
  );
  return h(
    "details",
    h(
      "summary",
      h("time.muted", clock(new Date(message.timestamp))),
      badge(redelivered ? "Redelivered" : EVENTS[event], tone),
      h("span.key", message.routing_key || none("no key")),
      h("code.muted", isText ? message.payload.slice(0, 200) : size(message.payload_bytes)),
    ),
    view,
  );
}
