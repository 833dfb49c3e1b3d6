// Pages through and searches a queue's messages, which changes nothing about them.

import { download, get } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { button, card, empty, notice } from "./blocks.js";
import { deadLetterGroups } from "./dead-letters.js";
import * as field from "./fields.js";
import { messageView } from "./message.js";
import { toast } from "./toast.js";
import { transfers } from "./transfers.js";

const PAGE_MESSAGES = 20;
const STATES = new Map([
  ["any", "Any"],
  ["ready", "Ready"],
  ["unacked", "Unacknowledged"],
]);
const INVITATION = "Browsing changes nothing: no flag, no count and no order.";

/**
 * Returns `{ element, open, reload, replayAll }`. With `delayed`, `route` is an exchange's, and its
 * waiting messages can be deleted but not moved.
 */
export function messageBrowser({ signal, route, delayed = false }) {
  const list = h("div", { tabindex: -1 }, empty("", INVITATION));
  const tools = h("div.row.tools");
  const pager = h("div");
  const selected = new Set();
  const change = transfers({ signal, route, done: () => reload() });
  // The search on screen, and where each page up to the current one starts.
  let view = null;
  let reload = () => {};
  let loads = 0;

  /** Shows what `draw` returns, unless something else has been asked for by then. */
  async function load(draw) {
    const mine = ++loads;
    const isWanted = () => mine === loads && !signal.aborted;
    reload = () => load(draw);
    selected.clear();
    // What has the keyboard's focus is about to go.
    if (list.contains(document.activeElement)) list.focus({ preventScroll: true });
    let content;
    try {
      content = await draw(isWanted);
    } catch (error) {
      if (isWanted()) showControls(null);
      content = h("div.stack.outcomes", notice(error.message, "bad"));
    }
    // Not `show`, which would leave a ticked box on another message.
    if (isWanted()) list.replaceChildren(...[content].flat().filter(Boolean));
  }

  function browse(matching, starts = [""]) {
    return load(async (isWanted) => {
      const page = { messages: [], problems: [], examined: 0, next: starts.at(-1) };
      do {
        const limit = PAGE_MESSAGES - page.messages.length;
        const part = await get(`${route}/messages`, { ...matching, after: page.next, limit });
        page.messages.push(...part.messages);
        page.problems.push(...part.problems);
        page.examined += part.examined;
        page.next = part.next;
        if (!isWanted()) return [];
        if (page.next && page.messages.length < PAGE_MESSAGES) {
          showControls(null);
          list.replaceChildren(empty("", `Searching: ${count(page.examined)} messages so far.`));
        }
      } while (page.next && page.messages.length < PAGE_MESSAGES);
      showControls({ matching, starts, ...page });
      const problems = page.problems.map((problem) => notice(problem, "bad"));
      const nothing = isNarrowed(matching) ? "No message matches." : "There are no messages.";
      return [
        h("div.stack.outcomes", problems),
        ...page.messages.map(entry),
        page.messages.length === 0 && empty("", starts.length > 1 ? "There are no more." : nothing),
      ];
    });
  }

  function group() {
    const replay = (matching) => change.replay({ matching }, describe(matching));
    showControls(null);
    list.replaceChildren(empty("", "Counting…"));
    load((isWanted) => deadLetterGroups(route, isWanted, { browse, replay }));
  }

  function entry(message, index) {
    const title = `Message ${count((view.starts.length - 1) * PAGE_MESSAGES + index + 1)}`;
    function onchange({ target }) {
      if (target.checked) selected.add(message.id);
      else selected.delete(message.id);
      showControls(view);
    }
    const box = h("input", { type: "checkbox", "aria-label": `Select ${title}`, onchange });
    const save = button("Download", () => saveBody(route, message.id), "quiet");
    return messageView(message, [box, h("h3", { title: message.id }, title)], save);
  }

  function showControls(shown) {
    view = shown;
    show(tools, view?.messages.length > 0 && toolButtons());
    show(pager, view && (view.next || view.starts.length > 1) && pageButtons(view));
  }

  function toolButtons() {
    const { matching, messages } = view;
    const some = selected.size > 0;
    // The node refuses an empty criterion, which would match everything.
    const given = Object.fromEntries(Object.entries(matching).filter(([, value]) => value));
    const choice = some ? { ids: [...selected] } : { matching: given };
    const all = isNarrowed(matching) ? "all matching" : "all";
    const label = some ? `${selected.size} selected` : all;
    const subject = some ? plural(selected.size, "message") : describe(matching);
    const tool = (verb, open) => button(`${verb} ${label}`, () => open(choice, subject));
    if (delayed) return tool("Delete", change.remove);
    return [
      tool("Move", change.move),
      tool("Copy", change.copy),
      messages.some((message) => message.death) && tool("Replay", change.replay),
      tool("Delete", change.remove),
      matching.source && h("span.muted", `${matching.reason} in ${matching.source}`),
    ];
  }

  function pageButtons({ matching, starts, next }) {
    // A button that is really disabled would lose the keyboard's focus.
    const turn = (label, isPossible, to) =>
      h(
        "button.button",
        {
          type: "button",
          "aria-disabled": String(!isPossible),
          onclick: () => isPossible && browse(matching, to).then(() => tools.scrollIntoView()),
        },
        label,
      );
    return h(
      "footer",
      `Page ${count(starts.length)}, oldest first`,
      h(
        "div.row",
        turn("Older", starts.length > 1, starts.slice(0, -1)),
        turn("Newer", Boolean(next), [...starts, next]),
      ),
    );
  }

  const search = field.form({
    fields: {
      search: field.text("Containing", { placeholder: "Text in the body or a header" }),
      header: field.text("With header", { placeholder: "name=value" }),
      routing_key: field.text("With routing key"),
      ...(!delayed && { state: field.choice("In state", STATES) }),
    },
    footer: h("button.button.primary", { type: "submit" }, "Browse"),
    // It is not awaited, so that a long search can be replaced by another.
    submit: ({ state, ...texts }) => void browse({ ...texts, state: state === "any" ? "" : state }),
  });
  search.classList.add("criteria");
  const actions = !delayed && button("Group dead letters", group);
  const element = card("Messages", actions, search, change.element, tools, list, pager);
  return {
    element,
    open() {
      element.classList.add("opened");
      search.requestSubmit();
      search.elements[0].focus();
      element.scrollIntoView();
    },
    reload() {
      change.forget();
      reload();
    },
    replayAll: () => change.replay({ matching: {} }, "dead letters"),
  };
}

function isNarrowed(matching) {
  return Object.values(matching).some(Boolean);
}

/** It spells the search out, as the fields may have been edited since. */
function describe({ reason, source, search, header, routing_key: key, state }) {
  if (source) return `every message marked ${reason} in ${source}`;
  const terms = [
    search && `contains “${search}”`,
    header && `has the header “${header}”`,
    key && `has the routing key “${key}”`,
  ].filter(Boolean);
  const noun = state ? `${STATES.get(state).toLowerCase()} message` : "message";
  return terms.length > 0 ? `every ${noun} that ${terms.join(" and ")}` : `every ${noun}`;
}

async function saveBody(route, id) {
  try {
    const url = URL.createObjectURL(await download(`${route}/messages/${id}/body`));
    h("a", { href: url, download: `message-${id}.bin` }).click();
    URL.revokeObjectURL(url);
  } catch (error) {
    toast(`The download failed. ${error.message}`);
  }
}
