// Asks before anything changes.

import { getToEdit } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button } from "./blocks.js";
import { form } from "./fields.js";
import { refreshPage } from "./live.js";
import { toast } from "./toast.js";

/**
 * Opens a form over the page. `submit` gets the values of `fields` and may return a line to show;
 * if it throws, the dialog stays open with the reason. `done` runs after it has closed. Either way
 * the page is refreshed, since what failed may have been done in part.
 */
export function ask({ title, text, fields = {}, verb, danger = false, submit, done }) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  dialog.append(
    form({
      header: h("header", h("h2", title), text && h("p", text)),
      fields,
      // Cancel comes first, so that it has the focus where there is nothing to fill in.
      footer: h(
        "footer.row",
        button("Cancel", () => dialog.close()),
        h("button.button", { type: "submit", class: danger ? "danger" : "primary" }, verb),
      ),
      async submit(values, doubt) {
        const address = location.hash;
        let outcome;
        try {
          outcome = await submit(values, doubt);
        } catch (error) {
          // The user did not wait for the answer, but must still hear of it.
          if (!dialog.open) toast(`${verb} failed. ${error.message}`);
          refreshPage();
          throw error;
        }
        dialog.close();
        if (outcome) toast(outcome);
        done?.();
        if (location.hash === address) refreshPage();
      },
    }),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Opens the form that `formFor(value, ifUnchanged)` describes, for what `route` holds now. Its
 * `submit` gives that condition to `put`, so that it overwrites nobody's change.
 */
export async function askToEdit(route, formFor) {
  const address = location.hash;
  let current;
  try {
    current = await getToEdit(route);
  } catch (error) {
    toast(error.status === 404 ? "That has been deleted meanwhile." : error.message);
    return refreshPage();
  }
  // The user may have moved on, or pressed the button twice.
  if (location.hash !== address || document.querySelector("dialog[open], .login")) return;
  const { submit, ...rest } = formFor(current.value, current.ifUnchanged);
  ask({ ...rest, submit: async (...given) => submit(...given).catch(explainConflict) });
}

function explainConflict(error) {
  if (error.status !== 412) throw error;
  throw new Error(`Not saved: ${error.message} Cancel to see how it is now.`);
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
