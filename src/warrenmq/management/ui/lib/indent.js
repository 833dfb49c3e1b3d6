// Lays JSON out over lines. Only its white space changes, so no number is rounded.

const TOKENS = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
// Deeper levels are not moved further right, or the text would grow with the square of its depth.
const DEPTH_MAX = 20;

/** Undefined unless `text` is a JSON object or array. */
export function indented(text) {
  if (!/^\s*[{[]/.test(text)) return undefined;
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  let depth = 0;
  const line = (change) => `\n${"  ".repeat(Math.min((depth += change), DEPTH_MAX))}`;
  function laidOut(token) {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    if (token === ",") return token + line(0);
    return token === ":" ? ": " : token;
  }
  return text.match(TOKENS).map(laidOut).join("");
}
