import { post } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { forgetSignOn, goToProvider } from "../lib/sign-on.js";
import { button, notice } from "../parts/blocks.js";
import { form, text } from "../parts/fields.js";
import { brand } from "../parts/icons.js";

/** `ways` says whether a password is taken, and lists the servers that have single sign-on. */
export function loginPage(ways, reason, enter) {
  document.title = "Log in · WarrenMQ";
  const header = [
    brand(),
    h("div", h("h1", "Log in"), h("p.muted", reason || location.host)),
    signOnButtons(ways.servers),
  ];
  const element = ways.password ? passwordForm(header, enter) : h("form.stack", header);
  element.classList.add("card");
  return h("div.login", element);
}

function signOnButtons(servers) {
  if (!servers.length) return null;
  const problem = h("div.stack");
  const buttons = servers.map(({ id, label }) =>
    button(
      servers.length > 1 ? `Single sign-on: ${label}` : "Single sign-on",
      () => goToProvider(id).catch((error) => show(problem, notice(error.message, "bad"))),
      "primary",
    ),
  );
  return [buttons, problem];
}

function passwordForm(header, enter) {
  return form({
    header,
    fields: {
      username: text("Username", {
        required: true,
        autocomplete: "username",
        autocapitalize: "off",
      }),
      password: text("Password", {
        type: "password",
        required: true,
        autocomplete: "current-password",
      }),
    },
    footer: h("button.button.primary", { type: "submit" }, "Log in"),
    submit: async (credentials) => enter(await logIn(credentials)),
  });
}

async function logIn(credentials) {
  forgetSignOn();
  try {
    return await post("login", credentials);
  } catch (error) {
    // The API keeps RabbitMQ's word for it.
    const isWrong = error.message.startsWith("Not_Authorized");
    throw isWrong ? new Error("The username or password is wrong.") : error;
  }
}
