// The search box, which "/" reaches from anywhere on a page.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

// Long enough to spare the broker a search for each letter of a word.
const PAUSE_MS = 150;

export function searchBox(label, value, search) {
  let timer = null;

  function searchNow() {
    clearTimeout(timer);
    timer = null;
    if (input.isConnected) search(input.value);
  }

  const input = h("input", {
    type: "search",
    value,
    placeholder: label,
    "aria-label": label,
    oninput() {
      clearTimeout(timer);
      timer = setTimeout(searchNow, PAUSE_MS);
    },
    // Left for later, the search would undo a turn of the page that was made meanwhile.
    onblur: () => timer === null || searchNow(),
  });
  return h("div.search", icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

export function focusSearchOnSlash(event) {
  if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  document.querySelector("input[type=search]")?.select();
}
