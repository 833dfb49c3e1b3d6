import { download, path, upload, vhostNames } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { card, pageHead } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { toast } from "../parts/toast.js";

export async function definitionsPage() {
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
    submit: load,
  });
  return [
    pageHead("Definitions", "The cluster's set-up as one JSON file, in RabbitMQ's format."),
    h(
      "div.columns",
      card("Export", [], h("div.body", exporter)),
      card("Import", [], h("div.body", importer)),
    ),
  ];
}

async function save({ vhost }) {
  const url = URL.createObjectURL(await download(path("definitions", vhost)));
  const name = `definitions-${new Date().toISOString().slice(0, 10)}.json`;
  h("a", { href: url, download: name }).click();
  URL.revokeObjectURL(url);
  toast(`Exported ${name}.`);
}

function load({ vhost, file }) {
  ask({
    title: `Import ${file.name}?`,
    text: "Users, permissions and policies of the same names are replaced. Nothing is deleted.",
    verb: "Import",
    submit: () => upload(path("definitions", vhost), file).then(() => `Imported ${file.name}.`),
  });
}
