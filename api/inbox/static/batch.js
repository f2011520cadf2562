// Requests that appeared together. "All" means these, and never one that arrived after them.

import { call } from "./api.js";
import { Card } from "./card.js";
import { el, setPresent, setText } from "./dom.js";

const ARMING_MS = 500;
const TOO_LATE = "Your answer came too late, and changed nothing.";
const OVERTAKEN = "One of these was answered meanwhile, so yours changed nothing. Answer the rest again.";

export class Batch {
  #isSending = false;

  constructor(requests, changed) {
    this.changed = changed;
    this.cards = requests.map((request) => new Card(request, this));
    this.approve = el("button.primary", { onclick: () => this.#answerAll("approve") });
    this.reject = el("button.danger", { onclick: () => this.#answerAll("reject") });
    this.error = el("p.error", { role: "alert" });
    this.bar = el("div.all", this.approve, this.reject);
    const cards = this.cards.map((card) => card.element);
    // A click that was meant for whatever stood here a moment ago must not answer these.
    this.element = el("fieldset.batch", { disabled: true }, cards);
    if (this.#together().length > 1) this.element.append(this.bar, this.error);
    setTimeout(() => (this.element.disabled = false), ARMING_MS);
    // Nor must the second half of a double click, which may land on a button that the first half moved here.
    this.element.addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });
    this.update();
  }

  update() {
    const cards = this.#together();
    setText(this.approve, `Approve all ${cards.length}`);
    setText(this.reject, `Reject all ${cards.length}`);
    setPresent(this.bar, cards.length > 1);
    this.approve.disabled = this.reject.disabled = cards.some((card) => card.form);
  }

  /** Records all the answers or none, and returns whether it did. A refusal is written into `errorElement`. */
  async send(answers, errorElement) {
    if (this.#isSending) return false;
    this.#isSending = true;
    try {
      const { verdicts } = await call("decide", { answers });
      for (const verdict of verdicts) this.cards.find((card) => card.request.id === verdict.id).settle(verdict);
      setText(errorElement, "");
      return true;
    } catch (error) {
      setText(errorElement, error.status !== 409 ? error.message : answers.length > 1 ? OVERTAKEN : TOO_LATE);
      return false;
    } finally {
      this.#isSending = false;
      this.changed();
    }
  }

  #together() {
    return this.cards.filter((card) => card.isOpen && card.request.answers.includes("approve"));
  }

  #answerAll(type) {
    const answers = this.#together().map((card) => ({ request_id: card.request.id, type }));
    this.send(answers, this.error);
  }
}
