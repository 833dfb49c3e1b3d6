// Single sign-on: the trip to the identity provider and back, and the renewal of its token.

import { beforeEachCall, post } from "./api.js";

// Shared by all tabs, like the cookie that they are about.
const RENEW_AT_KEY = "warrenmq.renew-at";
const LOGOUT_URL_KEY = "warrenmq.logout-url";
// A renewal that failed, or that another tab has begun, is tried again after this long.
const RETRY_MS = 10_000;

let renewal;

export async function goToProvider(server) {
  const home = new URL(".", location.href).href;
  location.assign((await post("login/start", { server, home })).url);
}

/** Completes a login if the provider has just sent the browser here, and says whether it has. */
export async function finishSignOn() {
  const answer = new URLSearchParams(location.search);
  if (!["code", "error", "signed-on"].some((name) => answer.has(name))) return false;
  history.replaceState(null, "", location.pathname + location.hash);
  forgetSignOn();
  if (answer.has("signed-on")) return true;
  if (!answer.get("code")) {
    // Anyone can write such a link, so only an OAuth error's name is shown.
    const name = /^[a-z_]{1,40}$/.exec(answer.get("error"))?.[0] ?? "no reason given";
    throw new Error(`The login was refused (${name}).`);
  }
  const login = await post("login/finish", Object.fromEntries(answer));
  if (login.logout_url) localStorage.setItem(LOGOUT_URL_KEY, login.logout_url);
  renewIn(login.renew_in_ms);
  return true;
}

/** Returns the provider's logout page, if the login came from one that has it. */
export function forgetSignOn() {
  const url = localStorage.getItem(LOGOUT_URL_KEY);
  localStorage.removeItem(LOGOUT_URL_KEY);
  localStorage.removeItem(RENEW_AT_KEY);
  return url;
}

function renewIn(ms) {
  if (ms === null) localStorage.removeItem(RENEW_AT_KEY);
  else localStorage.setItem(RENEW_AT_KEY, Date.now() + ms);
}

beforeEachCall(async (route) => {
  if (route.startsWith("login")) return;
  if (Date.now() >= Number(localStorage.getItem(RENEW_AT_KEY) ?? Infinity)) {
    renewIn(RETRY_MS);
    // If it fails, the call goes on with the old token, for as long as that lasts.
    renewal = post("login/renew", {}).then(
      (login) => renewIn(login.renew_in_ms),
      () => {},
    );
  }
  await renewal;
});
