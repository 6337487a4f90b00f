// The page's parts, and waiting on them.

export const element = (id) => document.getElementById(id);

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const next = (target, type) =>
  new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));

export function showSection(id) {
  for (const section of document.querySelectorAll("body > section")) {
    section.hidden = section.id !== id;
  }
}

/** Say what holds the study up. No text clears it. */
export function showTrouble(text = "") {
  element("trouble").textContent = text;
  element("trouble").hidden = !text;
}
