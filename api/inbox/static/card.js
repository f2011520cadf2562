// One request: what is asked, exactly what will run, and the ways to answer.

import { saved } from "./api.js";
import { el, marked, setPresent, setText, when } from "./dom.js";
import { ArgumentsForm, MessageForm } from "./forms.js";

// An answer with `confirm` opens a form first.
const ANSWERS = {
  approve: { label: "Approve", style: ".primary" },
  edit: { label: "Edit", confirm: "Approve with edits" },
  reject: { label: "Reject", style: ".danger", confirm: "Reject", asks: "Reason, for the agent (optional)" },
  respond: { label: "Respond", confirm: "Send", asks: "Your answer to the agent. The tool does not run.", needed: true },
  happened: { label: "It happened", confirm: "Confirm", asks: "Its result, for the agent (optional)" },
  not_happened: { label: "It did not happen" },
  retry: { label: "Run it again", style: ".danger", confirm: "It did not happen: run it again", warns: true },
};
const REPEAT_WARNING = "If it did happen after all, this does it a second time.";
const LONG_LINES = 6;
const LONG_CHARS = 200;

export class Card {
  isOpen = true;
  form = null;

  constructor(request, batch) {
    this.request = request;
    this.batch = batch;
    this.fields = el("div.fields", { oninput: () => this.#keepDraft(), onkeydown: (event) => this.#onKey(event) });
    this.buttons = el("div.buttons");
    this.verdict = el("p.verdict", { role: "status" });
    this.error = el("p.error", { role: "alert" });
    const footer = el("footer", this.fields, el("div.bar", this.buttons, this.verdict), this.error);
    const heading = headingOf(request);
    this.element = el(
      `article.card.${request.kind}`,
      { tabIndex: -1, ariaLabel: heading.textContent },
      el("header", heading, el("small", timing(request))),
      details(request),
      footer,
    );
    this.#showForm(saved.get(request.id));
  }

  /** The card keeps its size, and whatever was typed into it. */
  settle({ text, tone }) {
    if (!this.isOpen) return;
    this.isOpen = false;
    if (this.buttons.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    setPresent(this.buttons, false);
    for (const box of this.fields.querySelectorAll("textarea")) box.readOnly = true;
    setText(this.verdict, text);
    this.verdict.dataset.tone = tone;
    this.element.classList.add("settled");
    saved.remove(this.request.id);
    this.batch.update();
  }

  #showForm(draft) {
    const answer = ANSWERS[draft?.type];
    this.type = draft?.type;
    this.form = answer && (draft.type === "edit" ? new ArgumentsForm(this.request.args, draft) : formOf(answer, draft));
    this.fields.replaceChildren(this.form?.element ?? "");
    this.buttons.replaceChildren(...(answer ? this.#formButtons(answer) : this.#answerButtons()));
  }

  #answerButtons() {
    const buttons = this.request.answers.map((type) => {
      const { label, style = "", confirm } = ANSWERS[type];
      const onclick = () => (confirm ? this.#switchTo({ type }) : this.#send({ type }));
      return el(`button${style}`, { onclick }, label);
    });
    if (this.request.kind !== "tool") return buttons;
    const title = `Approve this, and let ${this.request.tool} run without asking for the rest of this thread`;
    const onclick = () => this.#send({ type: "approve", always: true });
    return [...buttons, el("button.quiet.always", { title, onclick }, "Always in this thread")];
  }

  #formButtons({ confirm, style = ".primary" }) {
    const buttons = [
      el(`button${style}`, { onclick: () => this.#submit() }, confirm),
      el("button", { onclick: () => this.#switchTo(null) }, "Cancel"),
    ];
    const toJson = () => this.#switchTo({ type: "edit", json: this.form.json() });
    if (this.form.hasFields) buttons.push(el("button.quiet", { onclick: toJson }, "Edit as JSON"));
    return buttons;
  }

  #switchTo(draft) {
    this.#showForm(draft);
    this.#keepDraft();
    this.batch.update();
    setText(this.error, "");
    (this.fields.querySelector("textarea") ?? this.element).focus();
  }

  #keepDraft() {
    if (this.form) saved.set(this.request.id, { type: this.type, ...this.form.draft() });
    else saved.remove(this.request.id);
  }

  #onKey(event) {
    if (this.isOpen && event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#submit();
  }

  #submit() {
    const problem = this.form.problem();
    if (problem) setText(this.error, problem);
    else this.#send({ type: this.type, ...this.form.answer() });
  }

  async #send(answer) {
    const isTaken = await this.batch.send([{ request_id: this.request.id, ...answer }], this.error);
    if (isTaken && this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
  }
}

function formOf(answer, draft) {
  if (!answer.warns) return new MessageForm(answer, draft);
  return { element: el("p.warning", REPEAT_WARNING), draft: () => ({}), answer: () => ({}), problem: () => "" };
}

function headingOf({ kind, tool }) {
  if (kind === "task") return el("h3", "Start this task?");
  return kind === "tool" ? el("h3", "Run ", el("code", tool), "?") : el("h3", "Did ", el("code", tool), " happen?");
}

const timing = (request) => (request.expires_at ? `Expires ${when(request.expires_at)}` : when(request.created_at));

function details({ kind, agent, reason, rule, context, preview, args }) {
  const isWarning = kind === "outcome" || reason.includes("Warning:");
  const blocks = preview.map((block) => el(`span.${block.kind}`, marked(block.parts)));
  const length = lengthNote(preview.flatMap((block) => block.parts));
  return el(
    "div.details",
    agent && el("p.prose", `Asked by the sub-agent ${agent}.`),
    reason && el(isWarning ? "p.prose.warning" : "p.prose.reason", reason),
    blocks.length > 0 && el("div", el("h4", "Preview", length), el("pre.preview", blocks)),
    args.length > 0 && el("div", el("h4", "Arguments"), el("dl", args.flatMap(argument))),
    rule && el("small.prose", `Rule: ${rule}`),
    context && el("small.prose", `Context: ${context}`),
  );
}

function argument({ name, kind, parts }) {
  const note = parts.join("") ? kind : "empty text";
  const value = el("pre", el("span", marked(parts)));
  return [el("dt", el("code", name), el("small", note), lengthNote(parts)), el("dd", value)];
}

/** Padding could push the end of a value out of its box, unnoticed. */
function lengthNote(parts) {
  const text = parts.join("").replace(/\n$/, "");
  const lines = text.split("\n").length;
  if (lines > LONG_LINES) return el("small", `${lines.toLocaleString()} lines`);
  return text.length > LONG_CHARS && el("small", `${[...text].length.toLocaleString()} characters`);
}
