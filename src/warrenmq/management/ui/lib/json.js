// JSON whose whole numbers stay exact above 2^53.

/** Such a number. It is shown, and written by `JSON.stringify`, as it was read. */
export class LargeNumber {
  #source;

  constructor(source) {
    this.#source = source;
  }

  toString() {
    return this.#source;
  }

  toJSON() {
    return JSON.rawJSON(this.#source);
  }
}

/** For what will be sent to the broker: it fails rather than round. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    if (JSON.rawJSON) return new LargeNumber(context.source);
    throw new RangeError(`This browser would round the number near ${value}.`);
  });
}

/** For what is only shown. Few answers need the slower way, and an old browser has to round. */
export function parseToShow(text) {
  return JSON.rawJSON && /(?<![\d.])\d{16}/.test(text) ? parseExactly(text) : JSON.parse(text);
}
