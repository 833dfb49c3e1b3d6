// Starts the UI: the login page, or else the frame with the page that the address names.

import { apiEvents, get, remove } from "./lib/api.js";
import { finishSignOn, forgetSignOn } from "./lib/sign-on.js";
import { restoreTheme } from "./lib/theme.js";
import { userFrom } from "./lib/user.js";
import { loginPage } from "./pages/login.js";
import { closeDialogs } from "./parts/dialog.js";
import { focusSearchOnSlash } from "./parts/search.js";
import { toast } from "./parts/toast.js";
import { shell } from "./shell.js";

// The cookie is hidden from scripts, so this says whether it is worth asking who is logged in.
const LOGGED_IN_KEY = "warrenmq.logged-in";

const app = document.getElementById("app");
let session;

function enter(whoami) {
  localStorage.setItem(LOGGED_IN_KEY, "yes");
  session = new AbortController();
  apiEvents.addEventListener("logged-out", () => leave("Your session has ended."), {
    signal: session.signal,
  });
  app.replaceChildren(shell({ user: userFrom(whoami), signal: session.signal, logOut }));
}

async function leave(reason) {
  session?.abort();
  closeDialogs();
  app.replaceChildren();
  const ways = await get("login").catch(() => ({ password: true, servers: [] }));
  app.replaceChildren(loginPage(ways, reason, enter));
  app.querySelector("input, button")?.focus();
}

async function logOut() {
  try {
    await remove("login");
  } catch (error) {
    toast(`You are still logged in. ${error.message}`);
    return;
  }
  localStorage.removeItem(LOGGED_IN_KEY);
  const providersPage = forgetSignOn();
  if (providersPage) location.assign(providersPage);
  else leave();
}

async function start() {
  if (!(await finishSignOn()) && !localStorage.getItem(LOGGED_IN_KEY)) return leave();
  get("whoami").then(enter, (error) => leave(error.status === 401 ? "" : error.message));
}

restoreTheme();
document.addEventListener("keydown", focusSearchOnSlash);
start().catch((error) => leave(error.message));
