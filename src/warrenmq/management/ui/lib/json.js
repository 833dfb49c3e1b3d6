// JSON whose whole numbers stay exact above 2^53.

/** Such a number becomes a value that `JSON.stringify` writes as it was read. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    if (JSON.rawJSON) return JSON.rawJSON(context.source);
    throw new RangeError(`This browser would round the number near ${value}.`);
  });
}
