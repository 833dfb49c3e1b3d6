// Finds what makes a name look like another.

const HIDDEN = /[\p{Cc}\p{Default_Ignorable_Code_Point}]|[^\S ]/u;
// Their joiners and selectors are invisible, but change what is drawn.
const EMOJI = /\p{RGI_Emoji}/gv;

/** What cannot be seen in `text`, as in "ends with a space". Undefined if there is nothing. */
export function unseenIn(text) {
  if (text.endsWith(" ")) return "ends with a space";
  if (text.startsWith(" ")) return "starts with a space";
  const code = HIDDEN.exec(text.replace(EMOJI, ""))?.[0].codePointAt(0);
  if (code === undefined) return undefined;
  return `has the invisible character U+${code.toString(16).toUpperCase().padStart(4, "0")}`;
}

/** `name` as a title has it: in quotes if it may pass for another. */
export function inTitle(name) {
  return unseenIn(name) ? `“${name}”` : name;
}
