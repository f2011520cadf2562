// The list of threads. While someone may be aiming at a row, rows are only added at the end and never removed.

import { call } from "./api.js";
import { $, age, el, setText, when } from "./dom.js";

const PAGE = 100;
const EMPTY = { waiting: "Nothing is waiting.", recent: "No threads yet." };
export const STATES = {
  waiting: "Waiting",
  running: "Running",
  paused: "Paused",
  done: "Done",
  stopped: "Stopped",
  failed: "Failed",
  gone: "No longer waiting",
};

const canHover = matchMedia("(hover: hover)");

export class ThreadList {
  #links = new Map();
  #limit = PAGE;
  #wantsMore = false;
  #isClosed = false;

  constructor(name) {
    this.name = name;
  }

  close() {
    this.#isClosed = true;
    $("#rows").replaceChildren();
  }

  showMore() {
    this.#limit += PAGE;
    this.#wantsMore = true;
  }

  async refresh(selected) {
    const page = await call(this.name, { limit: this.#limit });
    if (!this.#isClosed) this.#show(page, selected);
    return page;
  }

  select(id) {
    for (const [own, link] of this.#links) link.ariaCurrent = own === id ? "page" : null;
  }

  beside(id, step) {
    const links = [...$("#rows").querySelectorAll("a")];
    return links[links.indexOf(this.#links.get(id)) + step];
  }

  /** The first row that needs a person, looking on from the row of `after`. */
  firstWaiting(after) {
    const links = [...$("#rows").querySelectorAll("a")];
    const index = links.indexOf(this.#links.get(after));
    const others = [...links.slice(index + 1), ...links.slice(0, Math.max(index, 0))];
    return others.find((link) => ["waiting", "failed"].includes(link.dataset.state));
  }

  #show({ rows, more }, selected) {
    // A finger gives no warning, so on a touch screen the list holds still for as long as it is on show.
    const inUse = canHover.matches ? $("#list").matches(":hover") : $("#list").checkVisibility();
    const holdsStill = inUse && !document.hidden;
    const mayAdd = !holdsStill || this.#wantsMore || $("#more").hidden;
    const current = new Set(rows.map((row) => row.id));
    for (const [id, link] of this.#links) {
      if (current.has(id)) continue;
      if (holdsStill || id === selected || link === document.activeElement) {
        if (this.name === "waiting") describe(link, "gone", "");
      } else {
        link.parentElement.remove();
        this.#links.delete(id);
      }
    }
    let previous = null;
    for (const row of rows) {
      const link = this.#links.get(row.id) ?? (mayAdd && this.#add(row.id, holdsStill, previous));
      if (link) fill((previous = link), row);
    }
    this.#wantsMore = false;
    if (!holdsStill || more) $("#more").hidden = !more;
    $("#no-rows").hidden = this.#links.size > 0;
    setText($("#no-rows"), EMPTY[this.name]);
    this.select(selected);
  }

  #add(id, atEnd, previous) {
    const parts = ["span.task", "time", "span.detail"].map((name) => el(name));
    const link = el("a", { href: `#thread=${encodeURIComponent(id)}` }, parts);
    const item = el("li", link);
    if (atEnd) $("#rows").append(item);
    else if (previous) previous.parentElement.after(item);
    else $("#rows").prepend(item);
    this.#links.set(id, link);
    return link;
  }
}

function fill(link, row) {
  const [task, time] = link.children;
  setText(task, row.task || row.id);
  setText(time, age(row.at));
  time.title = when(row.at);
  describe(link, row.state, row.detail);
}

function describe(link, state, detail) {
  link.dataset.state = state;
  const words = state === "waiting" && detail ? [detail] : [STATES[state], detail];
  setText(link.lastChild, words.filter(Boolean).join(": "));
}
