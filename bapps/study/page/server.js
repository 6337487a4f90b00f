// Calls to the server. Each is safe to repeat, so each is repeated until it gets through.

import { pause, showTrouble } from "./page.js";

const PATIENCE_MS = 20000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function call(path, body, token) {
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const request = body ? { method: "POST", headers, body: JSON.stringify(body) } : {};
  for (let tries = 1; ; tries++) {
    const slow = setTimeout(showTrouble, 1500, "Waiting for the server. Keep this page open.");
    const reply = await attempt(path, request, tries * PATIENCE_MS); // Large pictures take long.
    clearTimeout(slow);
    if (reply) {
      showTrouble();
      if (!reply.ok) throw new Refusal(reply.status, reply.content.detail);
      return reply.content;
    }
    showTrouble("Cannot reach the server. Trying again: keep this page open.");
    await pause(Math.min(125 * 2 ** tries, 5000));
  }
}

/** The reply, or null if trying again may help. */
async function attempt(path, request, patience) {
  try {
    const response = await fetch(path, { ...request, signal: AbortSignal.timeout(patience) });
    if (response.status >= 500 || response.status === 429) return null;
    return { ok: response.ok, status: response.status, content: await response.json() };
  } catch {
    return null;
  }
}
