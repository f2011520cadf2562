// Talks to the server, and keeps the token and unsent drafts in this browser.

const PREFIX = "signoff:";
const TIMEOUT_MS = 60_000;

export const saved = {
  get: (key) => JSON.parse(localStorage.getItem(PREFIX + key)),
  remove: (key) => localStorage.removeItem(PREFIX + key),
  set(key, value) {
    try {
      localStorage.setItem(PREFIX + key, JSON.stringify(value));
    } catch {
      this.remove(key); // too large to keep, and an older draft would mislead
    }
  },
};

let token = saved.get("token");

export const hasToken = () => Boolean(token);

export function signIn(given) {
  token = encodeURI(given.trim());
  saved.set("token", token);
}

export function signOut() {
  for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) localStorage.removeItem(key);
  location.reload();
}

// Signing out in one tab signs out of them all.
addEventListener("storage", (event) => event.key === `${PREFIX}token` && !event.newValue && location.reload());

/** Throws an error with the server's message and `status`. With no `status`, the server was not reached. */
export async function call(name, body) {
  const response = await fetch(`api/${name}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Error("The inbox cannot be reached.");
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({ error: `The inbox answered with ${response.status}.` }));
  if (response.status === 401) token = null;
  throw Object.assign(new Error(error), { status: response.status });
}
