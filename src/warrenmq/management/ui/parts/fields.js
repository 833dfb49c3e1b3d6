// Form fields. Each is `{ element, read }`, and `read` throws an Error that says what to correct.

import { h, show } from "../lib/dom.js";
import { notice } from "./blocks.js";

let fieldCount = 0;

export function text(label, { hint, ...attributes } = {}) {
  const input = h("input", { autocomplete: "off", spellcheck: "false", ...attributes });
  return field(label, input, hint, () => input.value);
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

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    setBusy(true);
    show(problem);
    try {
      const values = Object.entries(fields).map(([name, each]) => [name, each.read()]);
      await submit(Object.fromEntries(values));
    } catch (error) {
      show(problem, notice(error.message, "bad"));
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
    value = JSON.parse(source);
  } catch (error) {
    throw new Error(`${label}: this is not JSON. ${error.message}`);
  }
  if (value === null || typeof value !== "object" || Array.isArray(value)) {
    throw new Error(`${label}: write a JSON object, such as {"key": "value"}.`);
  }
  return value;
}
