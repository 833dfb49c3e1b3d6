// Form fields. Each is `{ element, read }`, and `read` throws an Error that says what to correct.
//
// For what is allowed but likely a slip, `read` and a form's `submit` are given `doubt(text)`. It
// stops the form with that warning, until the user has ticked that it is meant.

import { chosenVhost } from "../lib/address.js";
import { h, show } from "../lib/dom.js";
import { parseExactly } from "../lib/json.js";
import { unseenIn } from "../lib/names.js";
import { notice } from "./blocks.js";

let fieldCount = 0;

class Doubt extends Error {}

export function text(label, { hint, ...attributes } = {}) {
  const input = h("input", { autocomplete: "off", spellcheck: "false", ...attributes });
  return field(label, input, hint, () => input.value);
}

/** A name, key or pattern, in which a stray space would make it another that looks the same. */
export function exact(label, attributes = {}) {
  const { element, read } = text(label, { autocapitalize: "off", ...attributes });
  function readChecked(doubt) {
    const unseen = read() !== attributes.value && unseenIn(read());
    if (unseen) doubt(`${label}: “${read()}” ${unseen}.`);
    return read();
  }
  return { element, read: readChecked };
}

/** The name of something new. */
export function name() {
  return exact("Name", { required: true });
}

/** Starts on the virtual host that the list is narrowed to, even if that one has gone since. */
export function vhost(names) {
  const value = chosenVhost();
  return choice("Virtual host", value ? [...new Set([...names, value])] : names, { value });
}

export function number(label, attributes) {
  const { element, read } = text(label, { type: "number", required: true, ...attributes });
  return { element, read: () => Number(read()) };
}

export function lines(label, { hint, value, ...attributes } = {}) {
  const input = h("textarea", { rows: 3, spellcheck: "false", ...attributes }, value);
  return field(label, input, hint, () => input.value);
}

/** A JSON object, which may be left blank. */
export function table(label, { value, ...attributes } = {}) {
  const { element, read } = lines(label, { ...attributes, value: JSON.stringify(value, null, 2) });
  return { element, read: () => parseObject(read().trim() || "{}", label) };
}

/** `options` is a list of values, or a Map from each value to its label. */
export function choice(label, options, { value, hint, ...attributes } = {}) {
  const entries = options instanceof Map ? [...options] : options.map((name) => [name, name]);
  const select = h(
    "select",
    { required: true, ...attributes },
    entries.map(([key, name]) => h("option", { value: key, selected: key === value }, name)),
  );
  return field(label, select, hint, () => select.value);
}

export function check(label, checked = false) {
  const input = h("input", { id: `field-${++fieldCount}`, type: "checkbox", checked });
  const element = h("div.field.check", input, h("label", { for: input.id }, label));
  return { element, read: () => input.checked };
}

export function file(label, attributes) {
  const input = h("input", { type: "file", required: true, ...attributes });
  return field(label, input, undefined, () => input.files[0]);
}

/** A form that gives its fields' values to `submit`, and shows why if that fails. */
export function form({ header, fields, footer, submit }) {
  const problem = h("div.stack");
  const inputs = Object.values(fields).map((each) => each.element);
  const element = h("form.stack", { onsubmit }, header, inputs, problem, footer);
  let busy = false;
  // For each warning that has been shown, the box that accepts it.
  const doubts = new Map();

  function doubt(warning) {
    if (!doubts.has(warning)) {
      doubts.set(warning, check("That is what I mean"));
      // It changes no value, so it must not outdate a preview.
      doubts.get(warning).element.oninput = (event) => event.stopPropagation();
    }
    if (!doubts.get(warning).read()) throw new Doubt(warning);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    setBusy(true);
    // The box is about to go, and would take the keyboard's focus with it.
    if (problem.contains(document.activeElement)) element.querySelector("[type=submit]").focus();
    show(problem);
    try {
      const values = Object.entries(fields).map(([name, each]) => [name, each.read(doubt)]);
      await submit(Object.fromEntries(values), doubt);
    } catch (error) {
      const box = error instanceof Doubt && doubts.get(error.message).element;
      show(problem, notice(error.message, "bad"), box);
      element.querySelector("[type=submit]").scrollIntoView({ block: "nearest" });
    } finally {
      setBusy(false);
    }
  }

  function setBusy(value) {
    busy = value;
    // A button that is really disabled would lose the keyboard's focus.
    element.querySelector("[type=submit]").setAttribute("aria-disabled", value);
  }

  return element;
}

function field(label, control, hint, read) {
  control.id = `field-${++fieldCount}`;
  const help = hint && h("p.small.muted", { id: `${control.id}-hint` }, hint);
  if (help) control.setAttribute("aria-describedby", help.id);
  return { element: h("div.field", h("label", { for: control.id }, label), control, help), read };
}

function parseObject(source, label) {
  let value;
  try {
    value = parseExactly(source);
  } catch (error) {
    if (error instanceof RangeError) throw new Error(`${label}: ${error.message}`);
    throw new Error(`${label}: this is not JSON. ${error.message}`);
  }
  if (!source.startsWith("{")) {
    throw new Error(`${label}: write a JSON object, such as {"key": "value"}.`);
  }
  return value;
}
