// Numbers, sizes and times as people read them. What is not known is a dash, never a zero.

import { LargeNumber } from "./json.js";

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const FINE = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const TIME_UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const count = (value) =>
  Number.isFinite(value) || value instanceof LargeNumber ? WHOLE.format(value) : UNKNOWN;
export const compact = (value) => COMPACT.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clock = (date) => date.toLocaleTimeString("en-GB");

export function rate(value) {
  return Number.isFinite(value) ? `${(value < 10 ? FINE : WHOLE).format(value)}/s` : UNKNOWN;
}

/** The rate of one of the `message_stats` of a queue, an exchange or the overview. */
export function rateOf(owner, counter) {
  return owner.message_stats?.[`${counter}_details`]?.rate ?? 0;
}

export function size(bytes) {
  if (!Number.isFinite(bytes)) return UNKNOWN;
  const step = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  const scaled = bytes / 1024 ** step;
  return `${(scaled < 10 ? FINE : WHOLE).format(scaled)} ${SIZE_UNITS[step]}`;
}

export function duration(milliseconds) {
  if (!Number.isFinite(milliseconds)) return UNKNOWN;
  const seconds = Math.max(milliseconds / 1000, 0);
  const [unit, length] = TIME_UNITS.find(([, least]) => seconds >= least) ?? TIME_UNITS.at(-1);
  return `${Math.floor(seconds / length)} ${unit}`;
}

export function exchangeName(name) {
  return name || "(default)";
}
