import { IF_NEW, get, path, put, remove, vhostNames } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { inTitle } from "../lib/names.js";
import { badge, button, pageHead, pairs } from "../parts/blocks.js";
import { ask, askToEdit } from "../parts/dialog.js";
import * as field from "../parts/fields.js";
import { listing, pagedHere } from "../parts/listing.js";
import { previewOf } from "../parts/preview.js";
import { actionsColumn, numberColumn } from "../parts/table.js";

const TARGETS = new Map([
  ["queues", "Queues"],
  ["classic_queues", "Classic queues"],
  ["quorum_queues", "Quorum queues"],
  ["streams", "Streams"],
  ["exchanges", "Exchanges"],
  ["all", "Exchanges and queues"],
]);

const sectionOf = (isOperator) => (isOperator ? "operator-policies" : "policies");

export async function policiesPage({ signal, user }) {
  const vhosts = await vhostNames();
  const actions = (policy) =>
    (user.isAdministrator || !policy.isOperator) && [
      button("Edit", () => edit(policy, refresh), "quiet"),
      button("Delete", () => drop(policy, refresh), "quiet"),
    ];
  const named = ({ name, isOperator }) =>
    h("div.row", h("strong.name", name), isOperator && badge("operator"));
  const { element, refresh } = listing({
    signal,
    vhosts,
    noun: "policies",
    hint: "Add one to mirror queues, limit their length or send dead letters somewhere.",
    load: pagedHere(loadPolicies, (policy) => `${policy.name} ${policy.pattern}`),
    keyOf: (policy) => [policy.vhost, policy.name, policy.isOperator],
    columns: [
      { title: "Name", sort: "name", cell: named },
      vhosts.length > 1 && { title: "Virtual host", sort: "vhost", cell: (policy) => policy.vhost },
      { title: "Pattern", cell: (policy) => h("code.name", policy.pattern) },
      { title: "Applies to", cell: (policy) => TARGETS.get(policy["apply-to"]) },
      { title: "Definition", cell: (policy) => pairs(policy.definition) },
      numberColumn("Priority", (policy) => policy.priority, "priority"),
      actionsColumn(actions),
    ],
  });
  const add =
    vhosts.length > 0 && button("New policy", () => create(vhosts, user, refresh), "primary");
  return [
    pageHead(
      "Policies",
      "Of those that match a name, the one with the highest priority applies.",
      add,
    ),
    element,
  ];
}

async function loadPolicies() {
  const load = async (isOperator) =>
    (await get(sectionOf(isOperator))).map((policy) => ({ ...policy, isOperator }));
  return (await Promise.all([load(false), load(true)])).flat();
}

function ruleFields(policy) {
  return {
    pattern: field.exact("Pattern", {
      value: policy.pattern,
      placeholder: "^orders\\.",
      hint: "A regular expression. A blank one matches every name.",
    }),
    "apply-to": field.choice("Applies to", TARGETS, { value: policy["apply-to"] }),
    definition: field.table("Definition", {
      value: policy.definition,
      rows: 5,
      required: true,
      placeholder: '{"ha-mode": "exactly", "ha-params": 2}',
    }),
    priority: field.number("Priority", { value: policy.priority ?? 0 }),
  };
}

function create(vhosts, user, done) {
  ask({
    title: "New policy",
    verb: "Create",
    fields: {
      name: field.name(),
      vhost: field.vhost(vhosts),
      ...ruleFields({}),
      ...(user.isAdministrator && {
        isOperator: field.check("Operator policy: it caps what other policies ask for"),
      }),
    },
    async preview({ name, vhost, isOperator, ...rule }) {
      // The preview would be of replacing it, which this form never does.
      const present = await get(path(sectionOf(isOperator), vhost));
      if (present.some((policy) => policy.name === name)) {
        throw new Error(`The policy “${name}” exists already.`);
      }
      return previewOf("PUT", path(sectionOf(isOperator), vhost, name), JSON.stringify(rule));
    },
    async submit({ name, vhost, isOperator, ...rule }) {
      await put(path(sectionOf(isOperator), vhost, name), rule, IF_NEW);
      return `Created ${name}.`;
    },
    done,
  });
}

function edit({ isOperator, vhost, name }, done) {
  const route = path(sectionOf(isOperator), vhost, name);
  askToEdit(route, (policy, ifUnchanged) => ({
    title: `Edit ${inTitle(name)}`,
    verb: "Save",
    fields: ruleFields(policy),
    preview: (rule) => previewOf("PUT", route, JSON.stringify(rule)),
    submit: (rule) => put(route, rule, ifUnchanged).then(() => `Saved ${name}.`),
    done,
  }));
}

function drop({ isOperator, vhost, name }, done) {
  const route = path(sectionOf(isOperator), vhost, name);
  ask({
    title: `Delete ${inTitle(name)}?`,
    text: "What it matches loses these settings at once, mirrors included.",
    verb: "Delete",
    danger: true,
    preview: () => previewOf("DELETE", route),
    submit: () => remove(route).then(() => `Deleted ${name}.`),
    done,
  });
}
