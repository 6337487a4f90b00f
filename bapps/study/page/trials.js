// The two kinds of trial: how each is shown, and how it is answered.

import { attention, element, pause, regainAttention } from "./page.js";
import { Stage, decode } from "./stage.js";

const frame = () => new Promise((resolve) => requestAnimationFrame(resolve));
const tenths = (ms) => Math.round(10 * ms) / 10;

const KINDS = {
  "2afc": {
    canvases: ["left", "reference", "right"],
    question: "Which side looks more like the middle?",
    answers: {
      left: { label: "← Left", key: "arrowleft", why: "The left side is closer." },
      right: { label: "Right →", key: "arrowright", why: "The right side is closer." },
    },
    blankMs: 250,
    canDrag: true,
  },
  jnd: {
    canvases: ["patch"],
    question: "Are the two pictures the same?",
    answers: {
      same: { label: "Same (S)", key: "s", why: "The pictures were the same." },
      different: { label: "Different (D)", key: "d", why: "The pictures were different." },
    },
    blankMs: 500,
    canDrag: false, // A pair is gone after a second.
  },
};

/** The key's name in lower case, or "" if it is held down or is part of a browser shortcut. */
function keyOf(event) {
  const isShortcut = event.ctrlKey || event.altKey || event.metaKey;
  if (event.repeat || isShortcut || /^(Shift|Tab|F\d+)$/.test(event.key)) return "";
  // A keyboard for another script has no S or D, so the key's place on a US keyboard stands in.
  const isLatin = /^[ -~]+$/.test(event.key) && event.key !== "Process";
  return (isLatin ? event.key : event.code.replace(/^Key/, "")).toLowerCase();
}

/** Show one patch, a gap, and the other. Returns how long each lasted, or null if interrupted. */
async function flash(stage, { first, second }, { exposure_ms, gap_ms }, signal) {
  const phases = [
    ["first_ms", first, exposure_ms],
    ["gap_ms", null, gap_ms],
    ["second_ms", second, exposure_ms],
  ];
  const lasted = {};
  let now = await frame();
  for (const [name, patch, duration] of phases) {
    const onset = now;
    if (signal.aborted) return null;
    stage.show(patch);
    // By the clock and not by counting frames, ending on the frame nearest the mark.
    let interval = 0;
    while (now + interval / 2 < onset + duration) {
      interval = (await frame()) - now;
      now += interval;
      if (signal.aborted) return null;
    }
    lasted[name] = tenths(now - onset);
  }
  stage.show();
  return lasted;
}

export class Trials {
  #study;
  #kind;
  #stage;
  #buttons;
  #onAnswer = null;
  #onResume = null;

  constructor(study) {
    this.#study = study;
    this.#kind = KINDS[study.kind];
    this.#stage = new Stage(this.#kind.canvases, study.display_size, this.#kind.canDrag);
    this.#buttons = Object.entries(this.#kind.answers).map(([answer, { label, key }]) => {
      const give = () => this.#stage.scale && this.#onAnswer?.(answer);
      const button = document.createElement("button");
      Object.assign(button, { textContent: label, value: answer, disabled: true });
      button.addEventListener("click", give);
      element(answer)?.addEventListener("click", () => this.#stage.wasDragged || give());
      addEventListener("keydown", (event) => keyOf(event) === key && give());
      return button;
    });
    const resume = () => this.#stage.scale && this.#onResume?.();
    element("resume").addEventListener("click", resume);
    addEventListener("keydown", (event) => keyOf(event) && resume());
    element("question").textContent = this.#kind.question;
    element("answers").replaceChildren(...this.#buttons);
  }

  fits(size) {
    return this.#stage.scaleFor(size) > 0;
  }

  /**
   * Present a trial, and return the answer with what was measured. `noteShowing` is called each
   * time that a JND pair begins, and tells how often it had begun before.
   */
  async ask({ size, patches }, noteShowing = () => 0) {
    const entries = Object.entries(patches).map(([place, data]) => [place, decode(data, size)]);
    const decoded = Object.fromEntries(entries);
    await this.#stage.prepare(size);
    const vote = await (decoded.reference
      ? this.#askTriplet(decoded)
      : this.#askPair(decoded, noteShowing));
    return { ...vote, pixel_ratio: devicePixelRatio, scale: this.#stage.scale };
  }

  feedback(given, right) {
    return `${given === right ? "Correct." : "Not quite."} ${this.#kind.answers[right].why}`;
  }

  /** Clear the stage, and wait out the blank between two trials. */
  blank() {
    this.#stage.show();
    return pause(this.#kind.blankMs);
  }

  async #askTriplet({ left, reference, right }) {
    await frame();
    this.#stage.show(left, reference, right);
    const onset = performance.now();
    // Nobody has seen three pictures yet, so an answer now is the second half of a double click.
    while (performance.now() < onset + this.#study.least_response_ms) await frame();
    return this.#answer(onset);
  }

  /** A pair is shown briefly. After any interruption before its answer, it is shown again. */
  async #askPair(patches, noteShowing) {
    for (;;) {
      while (attention().aborted) await this.#waitUntilReady();
      const signal = attention();
      const repeats = noteShowing();
      const interrupted = new Promise((resolve) => (signal.onabort = () => resolve(null)));
      const shown = flash(this.#stage, patches, this.#study, signal);
      const lasted = await Promise.race([interrupted, shown]);
      const vote = lasted && (await Promise.race([interrupted, this.#answer(performance.now())]));
      if (vote) return { ...vote, ...lasted, repeats };
    }
  }

  async #waitUntilReady() {
    this.#stage.show();
    this.#listen(null);
    element("paused").hidden = false;
    await new Promise((resolve) => (this.#onResume = resolve));
    this.#onResume = null;
    element("paused").hidden = true;
    regainAttention();
    await this.blank();
  }

  async #answer(asked) {
    const answer = await new Promise((resolve) => this.#listen(resolve));
    this.#listen(null);
    return { answer, response_ms: tenths(performance.now() - asked) };
  }

  #listen(onAnswer) {
    this.#onAnswer = onAnswer;
    for (const button of this.#buttons) button.disabled = !onAnswer;
  }
}
