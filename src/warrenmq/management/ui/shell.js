// The frame around the pages, which follows the address.

import { currentAddress, href } from "./lib/address.js";
import { h, show } from "./lib/dom.js";
import { toggleTheme } from "./lib/theme.js";
import { button, empty, notice, pageHead } from "./parts/blocks.js";
import { closeDialogs } from "./parts/dialog.js";
import { brand, icon } from "./parts/icons.js";
import { route, sectionsFor } from "./routes.js";

export function shell({ user, signal, logOut }) {
  const nav = h("nav", { "aria-label": "Sections" });
  const main = h("main.stack", { tabindex: -1 });
  let visit;

  async function open() {
    visit?.abort();
    visit = new AbortController();
    const context = { user, signal: AbortSignal.any([signal, visit.signal]) };
    const { section, page = missingPage, names } = route(user, currentAddress().segments);
    closeDialogs();
    show(
      nav,
      sectionsFor(user).map((each) => sectionLink(each, each === section)),
    );
    let content;
    try {
      content = await page({ ...context, names });
    } catch (error) {
      content = [
        pageHead(section.title, "", button("Try again", open)),
        notice(error.message, "bad"),
      ];
    }
    if (context.signal.aborted) return;
    main.replaceChildren(...content.filter(Boolean));
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  addEventListener("hashchange", open, { signal });
  open();
  const account = h(
    "div.account",
    h("span", { title: user.name }, user.name),
    iconButton("theme", "Switch between light and dark", toggleTheme),
    iconButton("leave", "Log out", logOut),
  );
  const skip = button("Skip to the page", () => main.focus(), "skip");
  return h("div.shell", skip, h("aside.sidebar", brand(), nav, account), main);
}

function sectionLink({ name, title }, isCurrent) {
  return h("a", { href: href(name), "aria-current": isCurrent && "page" }, icon(name), title);
}

function iconButton(name, label, onclick) {
  return h("button.button.quiet", { title: label, "aria-label": label, onclick }, icon(name));
}

function missingPage() {
  const hint = "There is no such page, or your user's tags do not allow it.";
  return [pageHead("Not available"), h("section.card", empty("Nothing to show", hint))];
}
