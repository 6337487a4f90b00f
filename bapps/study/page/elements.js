// The page's parts, and waiting on them.

import { interrupt } from "./attention.js";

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
