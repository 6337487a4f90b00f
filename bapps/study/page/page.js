// The page's parts, waiting on them, and whether the participant may have looked away.

export const element = (id) => document.getElementById(id);

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const next = (target, type) =>
  new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));

export function showSection(id) {
  for (const section of document.querySelectorAll("body > section")) {
    section.hidden = section.id !== id;
  }
}

/** Say what holds the study up, or clear the notice if there is no text. */
export function showTrouble(text = "") {
  if (text) interrupt(); // People look elsewhere while they wait.
  element("trouble").textContent = text;
  element("trouble").hidden = !text;
}

let controller = new AbortController();

/** A signal that is aborted at the next interruption, or already by the last one. */
export const attention = () => controller.signal;

export const interrupt = () => controller.abort();

export function regainAttention() {
  controller = new AbortController();
}

document.addEventListener("visibilitychange", interrupt);
addEventListener("blur", interrupt); // Another window may cover this one without hiding it.
