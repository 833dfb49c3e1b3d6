// Calls the management HTTP API of the node that served this page.

import { parseExactly, parseToShow } from "./json.js";

// Longer than the broker waits for a frozen node, so that its own answer comes first.
const READ_TIMEOUT_MS = 15_000;

/** Fires "logged-out" when the login has lapsed. */
export const apiEvents = new EventTarget();

let prepare = async () => {};

/** `step(route)` is awaited before any call is sent. */
export function beforeEachCall(step) {
  prepare = step;
}

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Joins names into a path: `path("queues", "/", "a b")` is "queues/%2F/a%20b". */
export function path(...segments) {
  // A browser resolves these even when they are escaped, and the call would hit something else.
  const dots = segments.find((segment) => segment === "." || segment === "..");
  if (dots) throw new Error(`A browser cannot address the name “${dots}”. Use warrenctl.`);
  return segments.filter(Boolean).map(encodeURIComponent).join("/");
}

export async function get(route, query) {
  return (await getPartial(route, query)).answer;
}

/** Also gives `unreachable`, the nodes whose part of the answer is missing. */
export async function getPartial(route, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const signal = AbortSignal.timeout(READ_TIMEOUT_MS);
  const response = await send("GET", search.size ? `${route}?${search}` : route, { signal });
  const unreachable = response.headers.get("X-Unreachable-Nodes")?.split(",") ?? [];
  return { answer: parseToShow(await response.text()), unreachable };
}

/** The condition of a `put` that must replace nothing. */
export const IF_NEW = { "If-None-Match": "*" };

/** `{ value, ifUnchanged }`: what is there now, and the condition for a `put` that edits it. */
export async function getToEdit(route) {
  const response = await send("GET", route, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
  const ifUnchanged = { "If-Match": response.headers.get("ETag") };
  return { value: parseExactly(await response.text()), ifUnchanged };
}

/** Says whether it created something. If `condition` does not hold, it fails with status 412. */
export async function put(route, body, condition) {
  const response = await send("PUT", route, { body: JSON.stringify(body), headers: condition });
  return response.status === 201;
}

export const post = (route, body) => call("POST", route, { body: JSON.stringify(body) });
export const upload = (route, file) => call("POST", route, { body: file });
export const remove = (route, condition) => call("DELETE", route, { headers: condition });

/** What that call would do. `body` is JSON text, or a file. */
export const preview = (method, route, body) => call(method, `previews/${route}`, { body });

/** The bytes as the broker sent them: parsing would round whole numbers above 2^53. */
export async function download(route) {
  return (await send("GET", route)).blob();
}

export async function vhostNames() {
  return (await get("vhosts", { columns: "name" })).map((vhost) => vhost.name);
}

async function call(method, route, options) {
  const text = await (await send(method, route, options)).text();
  return text ? parseToShow(text) : null;
}

async function send(method, route, { headers: extra, ...options } = {}) {
  await prepare(route);
  // The broker honours the session cookie only with this header, which other sites cannot set.
  const headers = { "X-Requested-With": "warrenmq", "Content-Type": "application/json", ...extra };
  let response;
  try {
    response = await fetch(`api/${route}`, { method, headers, cache: "no-store", ...options });
  } catch {
    const doubt = method === "GET" ? "" : " The request may still have been carried out.";
    throw new ApiError(0, `The node at ${location.host} does not answer.${doubt}`);
  }
  if (!response.ok) throw await refusal(response);
  return response;
}

async function refusal(response) {
  const { error, reason } = await response.json().catch(() => ({}));
  // As in RabbitMQ, the spelling with "s" is for a user who is logged in but lacks a right.
  if (error === "not_authorized") apiEvents.dispatchEvent(new Event("logged-out"));
  const text = String(reason || error || `The broker answered ${response.status}`).trim();
  return new ApiError(response.status, /[.!?]$/.test(text) ? text : `${text}.`);
}
