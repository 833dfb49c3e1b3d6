// A live list that can be searched, sorted and paged.

import { currentAddress, rememberQuery } from "../lib/address.js";
import { getPartial } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { empty, notice } from "./blocks.js";
import { live } from "./live.js";
import { PAGE_SIZE, pager, rowsOn } from "./pager.js";
import { searchBox } from "./search.js";
import { table } from "./table.js";

/**
 * `load(view)` gives `{ rows, total, unreachable }` for `{ search, vhost, sort, reverse, page }`.
 * With `vhosts`, the list can be narrowed to one. Returns `{ element, refresh }`.
 */
export function listing({
  signal,
  noun,
  hint,
  columns,
  keyOf,
  load,
  vhosts = [],
  searchLabel = `Search ${noun}`,
}) {
  const { query } = currentAddress();
  const view = {
    search: query.get("search") ?? "",
    vhost: query.get("vhost") ?? "",
    sort: query.get("sort") ?? "",
    reverse: query.has("reverse"),
    page: Math.max(Number.parseInt(query.get("page"), 10) || 1, 1),
  };
  const warning = h("div.stack");
  const body = h("div", empty("", "Loading…"));
  const { problem, refresh } = live({ signal, load: () => load(view), draw, fail });
  let drawn = false;

  function change(values) {
    Object.assign(view, { page: 1 }, values);
    rememberQuery({ ...view, page: view.page > 1 && view.page });
    refresh();
  }

  function sortBy({ sort, look }) {
    change({ sort, reverse: view.sort === sort ? !view.reverse : look === "number" });
  }

  function draw({ rows, total, unreachable = [] }) {
    drawn = true;
    const gap = `No answer from ${unreachable.join(", ")}, so this list may be incomplete.`;
    show(warning, unreachable.length > 0 && notice(gap, "warn"));
    if (rows.length > 0) {
      const order = { ...view, change: sortBy };
      const footer = pager(view.page, total, (page) => change({ page }));
      show(body, table(columns, rows, keyOf, order), footer);
    } else if (view.page > 1) change({});
    else if (view.search)
      show(body, empty(`No ${noun} match “${view.search}”`, "Try a shorter search."));
    else show(body, empty(`No ${noun}`, hint));
  }

  function fail() {
    if (!drawn) show(body, empty(`The ${noun} could not be listed`, "This page keeps trying."));
  }

  const search = searchBox(searchLabel, view.search, (text) => change({ search: text }));
  // The address may name one that has gone, which must not pass for "All".
  const isGone = view.vhost && vhosts.length > 0 && !vhosts.includes(view.vhost);
  const choices = isGone ? [...vhosts, view.vhost] : vhosts;
  const filter = choices.length > 1 && vhostFilter(choices, view.vhost, change);
  const card = h("section.card", h("header", search, filter), body);
  return { element: h("div.stack", problem, warning, card), refresh };
}

/** For lists that can be long: the broker searches, sorts and pages. */
export function pagedByBroker(pathOf) {
  return async ({ search, vhost, sort, reverse, page }) => {
    const query = {
      page,
      page_size: PAGE_SIZE,
      name: search,
      sort: sort || "name",
      sort_reverse: reverse,
    };
    try {
      const { answer, unreachable } = await getPartial(pathOf(vhost), query);
      return { rows: answer.items, total: answer.filtered_count, unreachable };
    } catch (error) {
      // The list has shrunk, and this page is past its end.
      if (error.status === 400 && page > 1) return { rows: [], total: 0 };
      throw error;
    }
  };
}

/** For routes without paging. `textOf(row)` is what a search looks through. */
export function pagedHere(loadAll, textOf = (row) => row.name) {
  return async ({ search, vhost, sort, reverse, page }) => {
    const rows = (await loadAll())
      .filter((row) => !vhost || row.vhost === vhost)
      .filter((row) => textOf(row).toLowerCase().includes(search.toLowerCase()));
    if (sort) rows.sort((a, b) => (reverse ? -1 : 1) * ((a[sort] > b[sort]) - (a[sort] < b[sort])));
    return { rows: rowsOn(page, rows), total: rows.length };
  };
}

function vhostFilter(vhosts, chosen, change) {
  return h(
    "select",
    {
      "aria-label": "Show virtual host",
      onchange: (event) => change({ vhost: event.target.value }),
    },
    h("option", { value: "" }, "All virtual hosts"),
    vhosts.map((name) => h("option", { value: name, selected: name === chosen }, name)),
  );
}
