// A queue's arguments as they are now, and the dialogs that change them and undo that.

import { path, put, remove } from "../lib/api.js";
import { inTitle } from "../lib/names.js";
import { button, none, pairs } from "./blocks.js";
import { ask } from "./dialog.js";
import * as field from "./fields.js";
import { previewOf } from "./preview.js";

/** Rows for a queue's `facts`. */
export function argumentFacts({ arguments: declared, changed_arguments: changed }) {
  const inForce = Object.entries({ ...declared, ...changed }).filter(([, value]) => value !== null);
  return {
    Arguments: pairs(Object.fromEntries(inForce)),
    "Declared with":
      Boolean(changed) && (Object.keys(declared).length > 0 ? pairs(declared) : none("No arguments")),
  };
}

/** `done` runs after a change, which may have dropped messages. */
export function argumentButtons({ vhost, name, exclusive, changed_arguments: changed }, done) {
  const route = path("queues", vhost, name, "arguments");
  return [
    !exclusive && button("Change arguments", () => change(route, name, done)),
    changed && button("Undo changes", () => undo(route, name, done)),
  ];
}

function change(route, name, done) {
  ask({
    title: `Change the arguments of ${inTitle(name)}`,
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
    done,
  });
}

function undo(route, name, done) {
  ask({
    title: `Undo the changes to ${inTitle(name)}?`,
    text: "It gets the arguments that it was declared with. Messages that were dropped stay gone.",
    verb: "Undo",
    preview: () => previewOf("DELETE", route),
    submit: () => remove(route).then(() => `${name} has its declared arguments again.`),
    done,
  });
}
