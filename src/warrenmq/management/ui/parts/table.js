// A table of rows. A column is `{ title, cell(row), look, sort }`, where `sort` names a field.

import { h } from "../lib/dom.js";

/** `order` is `{ sort, reverse, change(column) }`, for a table that can be sorted. */
export function table(columns, rows, keyOf, order) {
  const shown = columns.filter(Boolean);
  const line = (row) =>
    h(
      "tr",
      { "data-key": JSON.stringify(keyOf(row)) },
      shown.map((column) => h("td", { class: column.look }, column.cell(row))),
    );
  const head = h(
    "thead",
    h(
      "tr",
      shown.map((column) => heading(column, order)),
    ),
  );
  return h("div.scroll", h("table.list", head, h("tbody", rows.map(line))));
}

export function numberColumn(title, cell, sort) {
  return { title, cell, sort, look: "number" };
}

export function actionsColumn(cell) {
  return { title: h("span.spoken", "Actions"), cell, look: "actions" };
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
