// A table of rows. A column is `{ title, cell(row), look, sort }`, where `sort` names a field.

import { h } from "../lib/dom.js";
import { nameText } from "./blocks.js";

// A table with more is laid out in another way where it has little room.
const NARROW_COLUMNS = 3;
// A name with more characters is wrapped and cut short, before it pushes a column out of sight.
const LONG_NAME = 22;
const LONG_WORD = new RegExp(`\\S{${LONG_NAME + 1}}`);

/** `order` is `{ sort, reverse, change(column) }`, for a table that can be sorted. */
export function table(columns, rows, keyOf, order) {
  const shown = columns.filter(Boolean);
  const line = (row) =>
    h(
      "tr",
      { "data-key": JSON.stringify(keyOf(row)) },
      shown.map((column) => cell(column, row)),
    );
  const head = h(
    "thead",
    h(
      "tr",
      shown.map((column) => heading(column, order)),
    ),
  );
  const look = { class: shown.length > NARROW_COLUMNS && "wide" };
  return h("div.scroll", h("table.list", look, head, h("tbody", rows.map(line))));
}

export function numberColumn(title, cell, sort) {
  return { title, cell, sort, look: "number" };
}

export function actionsColumn(cell) {
  return { title: h("span.spoken", "Actions"), cell, look: "actions" };
}

function cell({ title, look, cell: contentOf }, row) {
  const content = contentOf(row);
  const isLongName = typeof content === "string" && LONG_WORD.test(content);
  const element = h(
    "td",
    { class: look, "data-label": typeof title === "string" && title },
    isLongName ? nameText("span", content) : content,
  );
  for (const name of element.querySelectorAll(".name")) {
    if (name.textContent.length > LONG_NAME) name.classList.add("long");
  }
  return element;
}

function heading(column, order) {
  const title = column.title instanceof Node ? column.title.cloneNode(true) : column.title;
  if (!order || !column.sort) return h("th", { scope: "col", class: column.look }, title);
  const direction = order.sort === column.sort && (order.reverse ? "descending" : "ascending");
  return h(
    "th",
    { scope: "col", class: column.look, "aria-sort": direction },
    h("button", { type: "button", onclick: () => order.change(column) }, title),
  );
}
