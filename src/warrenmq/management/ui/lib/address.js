// The part of the address after "#", which says what is on screen: #/queues/%2F/orders?page=2

export function href(...segments) {
  return `#/${segments.map(encodeURIComponent).join("/")}`;
}

/** A section's list, narrowed to one virtual host. */
export function hrefIn(vhost, section) {
  return `${href(section)}?${new URLSearchParams({ vhost })}`;
}

export function go(...segments) {
  location.hash = href(...segments);
}

/** The API's name for the default exchange, whose own name is empty. */
export const DEFAULT_EXCHANGE = "amq.default";

export function currentAddress() {
  const [path, query] = location.hash.slice(2).split("?");
  return { segments: path.split("/").map(decoded), query: new URLSearchParams(query) };
}

/** The virtual host that the list on screen is narrowed to, or "". */
export function chosenVhost() {
  return currentAddress().query.get("vhost") ?? "";
}

/** Keeps a list's search, order and page in the address, so that Back and reloading restore it. */
export function rememberQuery(values) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  const path = href(...currentAddress().segments);
  history.replaceState(null, "", query.size ? `${path}?${query}` : path);
}

function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
