import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { form, text } from "../parts/fields.js";
import { brand } from "../parts/icons.js";

export function loginPage(reason, enter) {
  document.title = "Log in · WarrenMQ";
  const element = form({
    header: [brand(), h("div", h("h1", "Log in"), h("p.muted", reason || location.host))],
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
  element.classList.add("card");
  return h("div.login", element);
}

async function logIn(credentials) {
  try {
    return await post("login", credentials);
  } catch (error) {
    // The API keeps RabbitMQ's word for it.
    const isWrong = error.message.startsWith("Not_Authorized");
    throw isWrong ? new Error("The username or password is wrong.") : error;
  }
}
