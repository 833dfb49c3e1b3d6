// The small pieces that every page is made of. A tone is "good", "warn", "bad" or nothing.

import { h } from "../lib/dom.js";
import { inTitle, unseenIn } from "../lib/names.js";
import { icon } from "./icons.js";

export function pageHead(title, subtitle, ...actions) {
  document.title = `${title} · WarrenMQ`;
  const titles = h("div", h("h1", inTitle(title)), h("p", subtitle));
  return h("header.page-head", titles, h("div.row", actions));
}

export function card(title, actions, ...content) {
  const header = h("header", h("h2", title), h("div.row", actions));
  return h("section.card", { "aria-label": title }, header, content);
}

export function button(label, onclick, look) {
  return h("button.button", { type: "button", class: look, onclick }, label);
}

export function link(text, address) {
  return nameText("a", text, { href: address });
}

/** A name on one line, cut short if need be. One that may look like another is marked. */
export function nameText(tag, text, attributes) {
  const unseen = unseenIn(text);
  const title = unseen ? `“${text}” ${unseen}` : text;
  return h(`${tag}.name`, { class: unseen && "look-alike", title, ...attributes }, text);
}

export function badge(text, tone) {
  return h("span.badge", { class: tone }, text);
}

export function badges(...items) {
  const shown = items.flat().filter(Boolean);
  return h(
    "span.badges",
    shown.map((item) => (item instanceof Node ? item : badge(item))),
  );
}

export function status(text, tone) {
  return h("span.status", { class: tone }, text);
}

export function notice(text, tone) {
  return h("p.notice", { class: tone, role: tone === "bad" && "alert" }, icon("notice"), text);
}

/** Without a title it is one line, so that a card with nothing to say takes little room. */
export function empty(title, hint) {
  if (!title) return h("p.hint", hint);
  return h("div.empty", h("strong", title), h("p", hint));
}

export function none(text = "None") {
  return h("span.muted", text);
}

/** Labels and their values. One whose value is false or undefined is left out. */
export function facts(values) {
  const known = Object.entries(values).filter(
    ([, value]) => value !== false && value !== undefined,
  );
  return h(
    "dl.facts",
    known.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

/** A table of arguments, headers or policy keys. */
export function pairs(values) {
  const entries = Object.entries(values ?? {});
  if (entries.length === 0) return none();
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return badges(entries.map(([key, value]) => h("code.pair", none(`${key}: `), text(value))));
}
