import { download, get, path, upload, vhostNames } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { clock, count, plural } from "../lib/format.js";
import { badge, button, card, facts, none, notice, pageHead, pairs } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedHere } from "../parts/listing.js";
import { previewOf } from "../parts/preview.js";
import { toast } from "../parts/toast.js";

const WARNINGS_SHOWN = 100;
const KINDS = {
  vhosts: "virtual host",
  users: "user",
  permissions: "permission",
  topic_permissions: "topic permission",
  policies: "policy",
  parameters: "parameter",
  exchanges: "exchange",
  queues: "queue",
  bindings: "binding",
};

export async function definitionsPage({ signal, user }) {
  const contents = contentsList(signal);
  const result = h("div.stack");
  const scopes = new Map([
    ["", "The whole cluster"],
    ...(await vhostNames()).map((name) => [name, `Virtual host ${name}`]),
  ]);
  const scope = (label) => field.choice(label, scopes, { required: false });
  const submitter = (label) => h("div.row", h("button.button.primary", { type: "submit" }, label));
  const exporter = field.form({
    header: h(
      "p.muted",
      "Users, virtual hosts, permissions, policies, queues, exchanges and bindings, without messages. An export of the whole cluster holds password hashes, so keep it safe.",
    ),
    fields: { vhost: scope("Export from") },
    footer: submitter("Download"),
    submit: save,
  });
  const importer = field.form({
    header: h(
      "p.muted",
      "A file from WarrenMQ, or from RabbitMQ 3.13 or 4. It is checked whole, and nothing changes if any part of it is refused.",
    ),
    fields: {
      vhost: scope("Import into"),
      file: field.file("File", { accept: ".json,application/json" }),
    },
    footer: submitter("Import"),
    submit: (values) => load(values, user, result, contents.reload),
  });
  return [
    pageHead("Definitions", "The cluster's set-up as one JSON file, in RabbitMQ's format."),
    h(
      "div.columns",
      card("Export", [], h("div.body", exporter)),
      card("Import", [], h("div.body", importer)),
    ),
    result,
    contents.element,
  ];
}

function contentsList(signal) {
  // An export is too much work for the broker to repeat on every refresh.
  let entries;
  const age = h("span.muted");
  async function loadOnce() {
    if (!entries) {
      entries = entriesOf(await get("definitions"));
      show(age, `This list is from ${clock(new Date())}.`);
    }
    return entries;
  }
  const { element, refresh } = listing({
    signal,
    noun: "definitions",
    load: pagedHere(loadOnce, (entry) => entry.text),
    keyOf: (entry) => entry.text,
    columns: [
      { title: "Kind", sort: "kind", cell: (entry) => badge(entry.kind) },
      { title: "Name", sort: "name", cell: (entry) => h("strong.name", entry.name) },
      { title: "Virtual host", sort: "vhost", cell: (entry) => entry.vhost || none("–") },
      { title: "Settings", cell: (entry) => pairs(entry.settings) },
    ],
  });
  function reload() {
    entries = undefined;
    refresh();
  }
  return { element: h("div.stack", h("div.row", age, button("Refresh", reload)), element), reload };
}

function entriesOf(definitions) {
  return Object.entries(KINDS).flatMap(([section, kind]) =>
    (definitions[section] ?? []).map(({ password_hash, hashing_algorithm, ...definition }) => {
      const { name, user, source, destination, vhost = "", ...settings } = definition;
      const text = `${kind} ${JSON.stringify(definition)}`;
      return { kind, name: name ?? user ?? `${source} → ${destination}`, vhost, settings, text };
    }),
  );
}

async function save({ vhost }) {
  const url = URL.createObjectURL(await download(path("definitions", vhost)));
  const name = `definitions-${new Date().toISOString().slice(0, 10)}.json`;
  h("a", { href: url, download: name }).click();
  URL.revokeObjectURL(url);
  toast(`Exported ${name}.`);
}

function load({ vhost, file }, user, result, done) {
  const route = path("definitions", vhost);
  show(result);
  ask({
    title: `Import ${file.name} into ${vhost ? `virtual host ${vhost}` : "the cluster"}?`,
    text: "Users, permissions and policies of the same names are replaced. Those that the file lacks stay.",
    verb: "Import",
    preview: () => previewOf("POST", route, file),
    async submit(_, doubt) {
      const loss = !vhost && (await lossTo(user, file));
      if (loss) doubt(`This file ${loss}, which may lock you out.`);
      const report = await upload(`${route}?report=true`, file);
      show(result, resultCard(file, report));
      return outcomeOf(file, report);
    },
    done,
  });
}

/** What importing `file` would take from the account of whoever is logged in. */
async function lossTo({ name }, file) {
  const isOwn = (user) => user.name === name;
  const { users } = JSON.parse(await file.text());
  const given = Array.isArray(users) && users.findLast(isOwn);
  const present = given && (await get("users", { name })).find(isOwn);
  if (!present) return undefined;
  const tags = `${given.tags}`.split(",").map((tag) => tag.trim());
  if (!tags.includes("administrator")) return "takes away your administrator tag";
  return given.password_hash !== present.password_hash && "replaces your password";
}

function outcomeOf(file, { changes, warnings }) {
  const differing = `${plural(warnings.length, "item")} not taken as in the file`;
  if (changes === 0) {
    return `${file.name} changed nothing${warnings.length > 0 ? `, with ${differing}` : ""}.`;
  }
  return `Imported ${file.name}${warnings.length > 0 ? ` in part, with ${differing}` : ""}.`;
}

/** It stays on the page, as there may be more to read than a toast has time for. */
function resultCard(file, report) {
  const { added, replaced, warnings } = report;
  const unlisted = warnings.length - WARNINGS_SHOWN;
  const body = h(
    "div.body.stack",
    notice(outcomeOf(file, report), warnings.length > 0 && "warn"),
    facts({ Added: pairs(added), Overwritten: pairs(replaced) }),
    warnings.length > 0 &&
      h(
        "ul.effects",
        { tabindex: 0, "aria-label": "Not taken as in the file" },
        warnings.slice(0, WARNINGS_SHOWN).map((text) => h("li", text)),
        unlisted > 0 && h("li.muted", `And ${count(unlisted)} more, which the node has logged.`),
      ),
  );
  return card("Result of the import", [], body);
}
