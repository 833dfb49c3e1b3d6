// A passing word on how an action ended.

import { h } from "../lib/dom.js";

const SHOWN_MS = 5000;

export function toast(text) {
  const element = h("p.toast", text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), SHOWN_MS);
}

export function clearToasts() {
  document.getElementById("toasts").replaceChildren();
}
