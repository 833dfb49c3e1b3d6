// A queue's arguments as they are now, and the dialogs that change them and undo that.

import { put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, none, pairs } from "./blocks.js";
import { ask } from "./dialog.js";
import * as field from "./fields.js";
import { previewOf } from "./preview.js";

/** Rows for the `facts` of the queue at `route`. */
export function argumentFacts(route, queue) {
  const target = `${route}/arguments`;
  const isChanged = Boolean(queue.changed_arguments);
  const inForce = Object.entries({ ...queue.arguments, ...queue.changed_arguments }).filter(
    ([, value]) => value !== null,
  );
  return {
    Arguments: h(
      "div.row",
      pairs(Object.fromEntries(inForce)),
      !queue.exclusive && button("Change arguments", () => change(target, queue.name)),
    ),
    "Declared with":
      isChanged &&
      h(
        "div.row",
        Object.keys(queue.arguments).length > 0 ? pairs(queue.arguments) : none("No arguments"),
        button("Undo changes", () => undo(target, queue.name)),
      ),
  };
}

function change(route, name) {
  ask({
    title: `Change the arguments of ${name}`,
    text: "Clients may go on declaring the old values, or declare the new ones.",
    verb: "Change",
    fields: {
      arguments: field.table("Arguments", {
        rows: 4,
        required: true,
        placeholder: '{"x-max-length": 10000, "x-message-ttl": null}',
        hint: "TTL, expiry, limits, overflow and dead-lettering. Those not named stay, and null takes one away.",
      }),
    },
    preview: (body) => previewOf("PUT", route, JSON.stringify(body)),
    submit: (body) => put(route, body).then(() => `Changed the arguments of ${name}.`),
  });
}

function undo(route, name) {
  ask({
    title: `Undo the changes to ${name}?`,
    text: "It gets the arguments that it was declared with. Messages that were dropped stay gone.",
    verb: "Undo",
    preview: () => previewOf("DELETE", route),
    submit: () => remove(route).then(() => `${name} has its declared arguments again.`),
  });
}
