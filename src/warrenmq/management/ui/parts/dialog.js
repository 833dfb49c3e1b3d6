// Asks before anything changes.

import { h } from "../lib/dom.js";
import { button } from "./blocks.js";
import { form } from "./fields.js";
import { toast } from "./toast.js";

/**
 * Opens a form over the page. `submit` gets the values of `fields` and may return a line to show;
 * if it throws, the dialog stays open with the reason. `done` runs after it has closed.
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
      async submit(values) {
        let outcome;
        try {
          outcome = await submit(values);
        } catch (error) {
          // The user did not wait for the answer, but must still hear of it.
          if (!dialog.open) toast(`${verb} failed. ${error.message}`);
          throw error;
        }
        dialog.close();
        if (outcome) toast(outcome);
        done?.();
      },
    }),
  );
  document.body.append(dialog);
  dialog.showModal();
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
