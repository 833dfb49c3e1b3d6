// The limits of a user or of a virtual host.

import { IF_NEW, put, remove } from "../lib/api.js";
import { count } from "../lib/format.js";
import { button, card, none } from "./blocks.js";
import { ask, askToEdit } from "./dialog.js";
import * as field from "./fields.js";
import { actionsColumn, numberColumn, table } from "./table.js";

const TITLES = {
  "max-connections": "Connections",
  "max-channels": "Channels",
  "max-queues": "Queues",
};

/** `route/NAME` is each limit in `names`, and `values` has those that are set. */
export function limitsCard(route, names, values) {
  function change(name) {
    const formFor = (present, condition) => limitForm(`${route}/${name}`, name, present, condition);
    if (name in values) askToEdit(`${route}/${name}`, formFor);
    else ask(formFor(undefined, IF_NEW));
  }
  const columns = [
    { title: "Limit", cell: (name) => TITLES[name] },
    // A negative limit is listed, but does not apply.
    numberColumn("At most", (name) => (values[name] >= 0 ? count(values[name]) : none("Unlimited"))),
    actionsColumn((name) => button("Change", () => change(name), "quiet")),
  ];
  return card("Limits", [], table(columns, names, String));
}

function limitForm(route, name, present, condition) {
  const noun = TITLES[name].toLowerCase();
  return {
    title: `Limit on ${noun}`,
    text: `At the limit new ${noun} are refused. Those that exist stay.`,
    verb: "Save",
    fields: {
      limit: field.text("At most", {
        type: "number",
        min: 0,
        max: Number.MAX_SAFE_INTEGER,
        value: present?.value >= 0 && present.value,
        hint: "Leave it blank for no limit.",
      }),
    },
    async submit({ limit }, doubt) {
      if (limit === "") {
        if (present) await remove(route, condition);
        return `There is no limit on ${noun}.`;
      }
      if (Number(limit) === 0) doubt(`A limit of 0 refuses all new ${noun}.`);
      await put(route, { value: Number(limit) }, condition);
      return "Saved the limit.";
    },
  };
}
