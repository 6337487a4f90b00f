// Whether the participant may have looked away since they last said that they were ready.

let controller = new AbortController();

/** A signal that is aborted at the next interruption, or already by the last one. */
export const attention = () => controller.signal;

export const interrupt = () => controller.abort();

export function regainAttention() {
  controller = new AbortController();
}

document.addEventListener("visibilitychange", interrupt);
addEventListener("blur", interrupt); // Another window may cover this one without hiding it.
