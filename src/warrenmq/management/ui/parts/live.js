// Polls for a page, and says so when what it shows has gone stale.

import { h, show } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { notice } from "./blocks.js";

const everyPart = new EventTarget();

/** Loads every live part of the page at once, as any of them may show what was just changed. */
export function refreshPage() {
  everyPart.dispatchEvent(new Event("refresh"));
}

/** Returns `{ problem, refresh }`: an element for the page to place, and a way to load at once. */
export function live({ signal, everyMs = 2000, load, draw, fail }) {
  const problem = h("div.stack");
  let drawnAt;
  const refresh = poll({
    signal,
    everyMs,
    load,
    draw(answer) {
      drawnAt = new Date();
      show(problem);
      draw(answer);
    },
    fail(error) {
      const age = drawnAt ? ` What you see is from ${clock(drawnAt)}.` : "";
      const reason = drawnAt && error.status === 404 ? "This no longer exists." : error.message;
      show(problem, notice(`${reason}${age}`, "bad"));
      fail?.(error);
    },
  });
  everyPart.addEventListener("refresh", refresh, { signal });
  return { problem, refresh };
}
