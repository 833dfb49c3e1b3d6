// Starts the UI: the login page, or else the frame with the page that the address names.

import { apiEvents, get, remove } from "./lib/api.js";
import { poll } from "./lib/poll.js";
import { finishSignOn, forgetSignOn } from "./lib/sign-on.js";
import { restoreTheme } from "./lib/theme.js";
import { userFrom } from "./lib/user.js";
import { loginPage } from "./pages/login.js";
import { closeDialogs } from "./parts/dialog.js";
import { focusSearchOnSlash } from "./parts/search.js";
import { clearToasts, toast } from "./parts/toast.js";
import { shell } from "./shell.js";

// The cookie is hidden from scripts, so this says whether it is worth asking who is logged in.
const LOGGED_IN_KEY = "warrenmq.logged-in";
// A page that loads nothing by itself stays on screen this long after its session has ended.
const CHECK_EVERY_MS = 5000;
const ENDED = "Your session has ended.";

const app = document.getElementById("app");
// Aborts when what is on screen, a session or the login page, gives way to another.
let screen = new AbortController();

/** Takes all of the last user's data off the screen, and returns the signal of what comes next. */
function clear() {
  screen.abort();
  screen = new AbortController();
  closeDialogs();
  clearToasts();
  app.replaceChildren();
  document.title = "WarrenMQ";
  return screen.signal;
}

function enter(whoami) {
  const signal = clear();
  const user = userFrom(whoami);
  localStorage.setItem(LOGGED_IN_KEY, "yes");
  apiEvents.addEventListener("logged-out", () => leave(ENDED), { signal });
  // Another tab has logged out.
  addEventListener("storage", () => localStorage.getItem(LOGGED_IN_KEY) || leave(ENDED), { signal });
  poll({
    signal,
    everyMs: CHECK_EVERY_MS,
    load: () => get("whoami"),
    // The tags have changed, or another tab has logged in as someone else.
    draw: (now) => JSON.stringify(userFrom(now)) === JSON.stringify(user) || enter(now),
    fail: (error) => error.status === 401 && leave(error.message),
  });
  app.replaceChildren(shell({ user, signal, logOut: () => logOut(whoami) }));
}

async function leave(reason) {
  const signal = clear();
  const ways = await get("login").catch(() => ({ password: true, servers: [] }));
  if (signal.aborted) return;
  app.replaceChildren(loginPage(ways, reason, enter));
  app.querySelector("input, button")?.focus();
}

async function logOut(whoami) {
  clear();
  try {
    await remove("login");
  } catch (error) {
    enter(whoami);
    toast(`You are still logged in. ${error.message}`);
    return;
  }
  localStorage.removeItem(LOGGED_IN_KEY);
  const providersPage = forgetSignOn();
  if (providersPage) location.assign(providersPage);
  else leave();
}

async function start() {
  try {
    const isLoggedIn = (await finishSignOn()) || localStorage.getItem(LOGGED_IN_KEY);
    if (isLoggedIn) enter(await get("whoami"));
    else leave();
  } catch (error) {
    leave(error.status === 401 && error.message.startsWith("Not_Authorized") ? "" : error.message);
  }
}

restoreTheme();
document.addEventListener("keydown", focusSearchOnSlash);
// A browser may keep the page as it is, and show it again on Back after a logout.
addEventListener("pagehide", clear);
addEventListener("pageshow", (event) => event.persisted && start());
start();
