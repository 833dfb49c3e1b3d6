// Asks before anything changes.

import { getToEdit } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { button } from "./blocks.js";
import { form } from "./fields.js";
import { refreshPage } from "./live.js";
import { toast } from "./toast.js";

/**
 * Opens a form over the page. `submit` gets the values of `fields` and may return a line to show;
 * if it throws, the dialog stays open with the reason. `done` runs after it has closed. Either way
 * the page is refreshed, since what failed may have been done in part.
 *
 * With `preview`, only values whose preview is on show are submitted. It gets the values too, and
 * returns `{ content, danger }`.
 */
export function ask({ title, text, fields = {}, verb, danger = false, preview, submit, done }) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  const submitter = h("button.button", { type: "submit" });
  const outlook = h("div.stack", { "aria-live": "polite", tabindex: -1 });
  const hasFields = Object.keys(fields).length > 0;
  let previewed;

  function showPreview(values, shown) {
    previewed = JSON.stringify(values);
    const isReady = !preview || shown;
    show(outlook, shown?.content);
    submitter.textContent = isReady ? verb : "Preview";
    submitter.className = `button ${isReady && (danger || shown?.danger) ? "danger" : "primary"}`;
  }

  // The key or the click that led here must not also answer a question that nobody has read.
  submitter.onclick = (event) => event.detail < 2;
  dialog.onkeydown = ({ key, repeat, target }) =>
    !(key === "Enter" && repeat) || target.matches("textarea");

  showPreview();
  if (preview) dialog.oninput = () => showPreview();
  dialog.append(
    form({
      header: h("header", h("h2", title), text && h("p", text)),
      fields,
      // Cancel comes first, so that it has the focus where there is nothing to fill in.
      footer: [outlook, h("footer.row", button("Cancel", () => dialog.close()), submitter)],
      async submit(values, doubt) {
        if (preview && previewed !== JSON.stringify(values)) {
          showPreview(values, await preview(values));
          if (hasFields) outlook.focus();
          return outlook.scrollIntoView();
        }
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
  if (preview && !hasFields) submitter.click();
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
