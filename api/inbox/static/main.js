// Signs in, follows the address, and keeps the page up to date.

import { hasToken, signIn, signOut } from "./api.js";
import { $, onTabs, setText } from "./dom.js";
import { ThreadList } from "./list.js";
import { ThreadView } from "./thread.js";

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 10_000;
const sideBySide = matchMedia("(min-width: 760px)");

let list = new ThreadList("waiting");
let view = null;
let wake = () => {};

async function keepUpToDate() {
  for (;;) {
    const woken = new Promise((resolve) => (wake = resolve));
    if (hasToken()) await refresh();
    $("#sign-in").hidden = hasToken();
    $("#inbox").hidden = $("#sign-out").hidden = !hasToken();
    setTimeout(wake, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
    await woken;
  }
}

async function refresh() {
  try {
    const [{ you, count }] = await Promise.all([list.refresh(view?.id), view?.refresh()]);
    setText($("#you"), you);
    setText($("#count"), count.toLocaleString());
    setText($("#trouble"), "");
    document.title = count ? `(${count}) Signoff` : "Signoff";
    if (!view && sideBySide.matches && list.firstWaiting()) location.replace(list.firstWaiting().href);
  } catch (error) {
    setText($(error.status === 401 ? "#refused" : "#trouble"), error.message);
  }
}

/** The token and the thread are in the fragment, which a browser sends to no server. */
function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  const [token, id] = [address.get("token"), address.get("thread")];
  if (token) {
    signIn(token);
    history.replaceState(null, "", id ? `#thread=${encodeURIComponent(id)}` : location.pathname);
  }
  if (id !== view?.id) {
    view?.close();
    view = id ? new ThreadView(id, () => wake()) : null;
  }
  $("#thread").hidden = !view;
  $("#no-thread").hidden = Boolean(view);
  list.select(id);
  wake();
}

/** The next open request of this thread, or else the next thread that waits. */
function next() {
  if (!view?.focusNext()) open(list.firstWaiting(view?.id));
}

function open(link) {
  link?.focus();
  link?.click();
}

// No key decides anything by itself: a stray keystroke must not spend money.
const KEYS = { j: () => open(list.beside(view?.id, 1)), k: () => open(list.beside(view?.id, -1)), n: next };

addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, dialog");
  if (!(isTyping || event.ctrlKey || event.metaKey || event.altKey)) KEYS[event.key]?.();
});
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => wake());

onTabs($("#threads .tabs"), (tab) => {
  list.close();
  list = new ThreadList(tab.list);
  wake();
});
onTabs($("#thread .tabs"), (tab) => ($("#thread").dataset.pane = tab.pane));
$("#more").onclick = () => {
  list.showMore();
  wake();
};
$("#next").onclick = next;
$("#sign-out").onclick = signOut;
$("#close-grants").onclick = () => $("#grants").close();
$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn($("#token").value);
  event.target.reset();
  wake();
};

followAddress();
keepUpToDate();
