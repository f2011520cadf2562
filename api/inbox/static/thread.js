// One thread. Cards are only ever added below the others and keep their size, so no button moves by itself.

import { call, saved } from "./api.js";
import { Batch } from "./batch.js";
import { $, el, setPresent, setText, when } from "./dom.js";
import { STATES } from "./list.js";
import { turnElement } from "./timeline.js";

const TURNS = 10;
const HEADINGS = { done: "Answer", stopped: "Stopped", failed: "The run could not go on" };
const NOTES = { running: "The agent is working…", paused: "Nothing is left to answer. Continue to let the agent go on." };

export class ThreadView {
  #cards = new Map();
  #turns = TURNS;
  #thread = null;
  #isClosed = false;

  constructor(id, changed) {
    this.id = id;
    this.changed = changed;
    for (const part of ["#batches", "#result", "#turns", "#state", "#thread-id"]) $(part).replaceChildren();
    $("#result").style.minHeight = "";
    for (const part of ["#continue", "#show-grants"]) setPresent($(part), false);
    $("#continue").onclick = (event) => this.#act("continue", event.target);
    $("#show-grants").onclick = () => this.#showGrants();
    $("#earlier").onclick = () => {
      this.#turns += TURNS;
      changed();
    };
  }

  close() {
    this.#isClosed = true;
  }

  async refresh() {
    try {
      const thread = await call("thread", { thread_id: this.id, turns: this.#turns });
      const hasNews = thread.open.some((id) => !this.#cards.has(id));
      const requests = hasNews ? await call("cards", { thread_id: this.id }) : [];
      if (this.#isClosed) return;
      this.#add(requests.filter((request) => !this.#cards.has(request.id)));
      if (JSON.stringify(thread) !== JSON.stringify(this.#thread)) this.#show(thread);
    } catch (error) {
      if (error.status !== 404) throw error;
      if (this.#isClosed) return;
      for (const card of this.#cards.values()) card.settle({ text: "The thread was deleted", tone: "plain" });
      $("#result").replaceChildren(el("p.empty", "There is no such thread. It may have been deleted."));
    }
  }

  /** Returns whether there was an open request to go to. */
  focusNext() {
    const cards = [...this.#cards.values()];
    const here = cards.findIndex((card) => card.element.contains(document.activeElement));
    const card = cards.slice(here + 1).find((each) => each.isOpen);
    if (card) {
      $("#thread [data-pane=requests]").click();
      card.element.focus({ preventScroll: true });
      card.element.scrollIntoView();
    }
    return Boolean(card);
  }

  #add(requests) {
    if (!requests.length) return;
    const batch = new Batch(requests, this.changed);
    if (requests[0].task !== [...this.#cards.values()].at(-1)?.request.task) {
      $("#batches").append(taskElement(requests[0].task));
    }
    $("#batches").append(batch.element);
    for (const card of batch.cards) this.#cards.set(card.request.id, card);
  }

  #show(thread) {
    this.#thread = thread;
    setText($("#thread-id"), thread.id);
    setText($("#state"), STATES[thread.state]);
    $("#state").dataset.state = thread.state;
    setText($("#continue"), thread.state === "failed" ? "Try again" : "Continue");
    setPresent($("#continue"), thread.can_continue);
    setPresent($("#show-grants"), thread.grants.length > 0);
    $("#earlier").hidden = !thread.earlier;
    for (const verdict of thread.verdicts) {
      this.#cards.get(verdict.id)?.settle(verdict);
      saved.remove(verdict.id);
    }
    $("#result").style.minHeight = `${$("#result").offsetHeight}px`; // if it shrank, the cards could scroll down
    $("#result").replaceChildren(el("div", !this.#cards.size && taskElement(thread.task), resultElement(thread)));
    $("#turns").replaceChildren(...thread.turns.map((turn) => turnElement(turn, thread.turns.length > 1)));
  }

  #showGrants() {
    const items = this.#thread.grants.map(({ tool, by, at }) => {
      const button = el("button", { ariaLabel: `Withdraw ${tool}` }, "Withdraw");
      button.onclick = async () => (button.disabled = await this.#act("withdraw", button, { tool }));
      return el("li", el("div", el("code", tool), el("small", [by, when(at)].filter(Boolean).join(", "))), button);
    });
    $("#grants ul").replaceChildren(...items);
    $("#grants").showModal();
  }

  async #act(name, button, fields = {}) {
    try {
      await call(name, { thread_id: this.id, ...fields });
      return true;
    } catch (error) {
      button.setCustomValidity(error.message);
      button.reportValidity();
      return false;
    } finally {
      this.changed();
    }
  }
}

const taskElement = (task) => el("div.asked", el("h3", "Task"), el("p.prose", task));

function resultElement({ state, output }) {
  if (NOTES[state]) return el("p.note", NOTES[state]);
  return HEADINGS[state] && el(`div.result.${state}`, el("h3", HEADINGS[state]), el("p.prose", output));
}
