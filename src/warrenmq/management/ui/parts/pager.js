// The footer of a list that is shown a page at a time.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";

export const PAGE_SIZE = 50;

/** Pages count from 1. */
export const rowsOn = (page, rows) => rows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
export const lastPage = (total) => Math.max(Math.ceil(total / PAGE_SIZE), 1);

export function pager(page, total, turnTo) {
  function turn(label, to) {
    // A button that is really disabled would lose the keyboard's focus.
    const isOff = to < 1 || to > lastPage(total);
    const onclick = () => isOff || turnTo(to);
    return h("button.button.quiet", { type: "button", "aria-disabled": `${isOff}`, onclick }, label);
  }
  const last = Math.min(page * PAGE_SIZE, total);
  return h(
    "footer",
    h("span", `${count((page - 1) * PAGE_SIZE + 1)}–${count(last)} of ${count(total)}`),
    total > PAGE_SIZE && h("div.row", turn("Previous", page - 1), turn("Next", page + 1)),
  );
}
