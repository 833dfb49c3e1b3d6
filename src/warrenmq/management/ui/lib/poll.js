// Keeps a part of a page fresh, with one request at a time and none from a hidden tab.

/**
 * Calls `load` again and again until `signal` aborts, and gives what comes to `draw` or `fail`.
 * Returns a function that loads at once, and drops the answer to any earlier request.
 */
export function poll({ signal, everyMs, load, draw, fail }) {
  let timer;
  let latest = 0;

  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const turn = ++latest;
    const [outcome] = await Promise.allSettled([(async () => load())()]);
    if (signal.aborted || turn !== latest) return;
    timer = setTimeout(() => document.hidden || refresh(), everyMs);
    if (outcome.status === "fulfilled") draw(outcome.value);
    else fail(outcome.reason);
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  refresh();
  return refresh;
}
