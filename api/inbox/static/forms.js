// What an approver types. An edit is put together as JSON text: no number ever becomes a JavaScript number.

import { el } from "./dom.js";

const MAX_ROWS = 14;

function textBox(name, value, properties = {}) {
  const rows = Math.min(value.split("\n").length + Math.floor(value.length / 200), MAX_ROWS);
  return el(name, { value, rows, spellcheck: false, autocapitalize: "off", autocorrect: false, ...properties });
}

function hint({ kind, json }) {
  return json === null || kind === "number" || kind === "true or false" ? kind : "JSON";
}

export class MessageForm {
  constructor({ asks, needed }, { message = "" }) {
    this.isNeeded = needed;
    this.box = textBox("textarea", message, { rows: 2, spellcheck: true });
    this.element = el("label", el("span", asks), this.box);
  }

  draft() {
    return { message: this.box.value };
  }

  answer() {
    return this.draft();
  }

  problem() {
    return this.isNeeded && !this.box.value.trim() ? "Write an answer first." : "";
  }
}

/** A box for each argument, or with `draft.json` one box for them all, in which arguments can come and go. */
export class ArgumentsForm {
  constructor(args, { values, json = args.length ? undefined : "{}" }) {
    this.hasFields = json === undefined;
    this.args = this.hasFields ? args : [{ name: "All arguments", json }];
    this.boxes = this.args.map((arg, index) => textBox("textarea.code", values?.[index] ?? arg.json ?? arg.parts[0]));
    const labels = this.args.map((arg, index) =>
      el("label", el("span", arg.name, el("small", hint(arg))), this.boxes[index]),
    );
    this.element = el("div", labels);
  }

  json() {
    if (!this.hasFields) return this.boxes[0].value;
    const lines = this.args.map((arg, index) => {
      const text = this.boxes[index].value;
      return `  ${arg.key}: ${arg.json === null ? JSON.stringify(text) : text.replaceAll("\n", "\n  ")}`;
    });
    return `{\n${lines.join(",\n")}\n}`;
  }

  draft() {
    return this.hasFields ? { values: this.boxes.map((box) => box.value) } : { json: this.json() };
  }

  answer() {
    return { args_json: this.json() };
  }

  problem() {
    for (const [index, arg] of this.args.entries()) {
      try {
        if (arg.json !== null) JSON.parse(this.boxes[index].value); // only to check it
      } catch (error) {
        if (arg.kind === "number") return `${arg.name}: write a plain number, such as 1200.50.`;
        return `${arg.name}: this is not valid JSON. ${error.message}`;
      }
    }
    return "";
  }
}
