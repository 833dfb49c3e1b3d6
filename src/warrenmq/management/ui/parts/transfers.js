// The dialogs that move, copy, delete or replay messages, and the account of where each went.

import { post } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { notice } from "./blocks.js";
import { ask } from "./dialog.js";
import * as field from "./fields.js";

const OUTCOMES_SHOWN = 20;
const TONES = { skipped: "warn", in_doubt: "bad" };
const MOVING =
  "Each leaves this queue only once the other has confirmed it, and then falls under that one's " +
  "TTL. What does not fit stays here. If a node fails meanwhile, some may end up in both.";

/**
 * `choice` is always `{ ids }` or `{ matching }`, and `subject` says that in words. `done` runs
 * when the queue may have changed.
 */
export function transfers({ signal, route, done }) {
  const element = h("div.stack.outcomes", { role: "status" });

  /** A call works for a limited time, and then says where the next one goes on. */
  async function run(action, request) {
    const dialog = document.querySelector("dialog[open]");
    const outcomes = new Map();
    const problems = [];
    let report;
    try {
      do {
        report = await post(`${route}/${action}`, request);
        for (const { outcome, text, messages } of report.outcomes) {
          outcomes.set(text, { outcome, messages: messages + (outcomes.get(text)?.messages ?? 0) });
          if (request.count) request.count -= messages;
        }
        problems.push(...report.problems);
        request.after = report.next;
        draw(outcomes, problems);
      } while (report.next && dialog.open && !signal.aborted);
      if (report.next) problems.push("Stopped at your wish, before the end.");
    } catch (error) {
      // The dialog would invite a second try, which would copy the first part again.
      if (!report) throw error;
      problems.push(`Stopped before the end. ${error.message}`);
    }
    draw(outcomes, problems);
  }

  function draw(outcomes, problems) {
    const lines = [...outcomes].map(([text, { outcome, messages }]) =>
      notice(`${plural(messages, "message")} ${text}.`, TONES[outcome]),
    );
    const hidden = lines.length - OUTCOMES_SHOWN;
    show(
      element,
      lines.slice(0, OUTCOMES_SHOWN),
      hidden > 0 && notice(`And ${plural(hidden, "other outcome")}.`, "warn"),
      problems.map((problem) => notice(problem, "bad")),
      lines.length + problems.length === 0 && notice("There was no such message."),
    );
  }

  function open(action, choice, { fields, ...form }) {
    ask({
      ...form,
      fields,
      submit: ({ to, limit }) =>
        run(action, { ...choice, to, count: limit ? Number(limit) : undefined }),
      done() {
        done();
        element.scrollIntoView({ block: "nearest" });
      },
    });
  }

  const destination = () => ({ to: field.exact("To queue", { required: true }) });
  return {
    element,
    forget: () => show(element),
    move: (choice, subject) =>
      open("messages/move", choice, {
        title: `Move ${subject}?`,
        text: MOVING,
        verb: "Move",
        fields: destination(),
      }),
    copy: (choice, subject) =>
      open("messages/copy", choice, {
        title: `Copy ${subject}?`,
        text: "Each will be in both queues, unless the other is full.",
        verb: "Copy",
        fields: destination(),
      }),
    remove: (choice, subject) =>
      open("messages/delete", choice, {
        title: `Delete ${subject}?`,
        text: "They are deleted for good, and not dead-lettered. Those that consumers hold stay.",
        verb: "Delete",
        danger: true,
      }),
    replay: (choice, subject) =>
      open("replay", choice, {
        title: `Move ${subject} back`,
        text: `Each goes to the queue where it last died. ${MOVING}`,
        verb: "Move",
        fields: choice.matching && {
          limit: field.text("At most", { type: "number", min: 1, placeholder: "All" }),
        },
      }),
  };
}
