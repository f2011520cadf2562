// One turn of the timeline. It holds nothing to click, so it can be redrawn at any time.

import { el, when } from "./dom.js";

export function turnElement({ task, at, entries, output, usage }, isOneOfMany) {
  return el(
    "section.turn",
    el("small", when(at)),
    isOneOfMany && el("p.prose.said", task),
    el("ol", entries.map(entryElement)),
    isOneOfMany && output && el("p.prose", output),
    usage && el("p.total", `In all: ${usage}`),
  );
}

function entryElement({ at, title, tone, note, text, code }) {
  return el(
    `li.${tone}`,
    { title: new Date(at).toLocaleString() },
    el("div", el("b", title), note && el("small", note)),
    code && el("pre", code),
    text && el("p.prose", text),
  );
}
