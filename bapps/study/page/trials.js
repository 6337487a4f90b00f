// The two kinds of trial: how each is shown, and how it is answered.

import { element } from "./elements.js";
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
    async present(stage, patches) {
      await frame();
      stage.show(patches.left, patches.reference, patches.right);
      return {};
    },
  },
  jnd: {
    canvases: ["patch"],
    question: "Are the two pictures the same?",
    answers: {
      same: { label: "Same (S)", key: "s", why: "The pictures were the same." },
      different: { label: "Different (D)", key: "d", why: "The pictures were different." },
    },
    present: flash,
  },
};

/** Show one patch, a gap, and the other. Returns how long each really lasted. */
async function flash(stage, { first, second }, { exposure_ms, gap_ms }) {
  const phases = [
    ["first_ms", first, exposure_ms],
    ["gap_ms", null, gap_ms],
    ["second_ms", second, exposure_ms],
  ];
  const lasted = {};
  let wasHidden = false;
  const interrupt = () => (wasHidden = true);
  let now = await frame();
  document.addEventListener("visibilitychange", interrupt);
  for (const [name, patch, duration] of phases) {
    const onset = now;
    stage.show(patch);
    // By the clock and not by counting frames, ending on the frame nearest the mark.
    let interval = 0;
    while (now + interval / 2 < onset + duration) {
      interval = (await frame()) - now;
      now += interval;
    }
    lasted[name] = tenths(now - onset);
  }
  stage.show();
  document.removeEventListener("visibilitychange", interrupt);
  return wasHidden ? flash(stage, { first, second }, { exposure_ms, gap_ms }) : lasted;
}

export class Trials {
  #study;
  #kind;
  #stage;
  #buttons;
  #onAnswer = null;

  constructor(study) {
    this.#study = study;
    this.#kind = KINDS[study.kind];
    this.#stage = new Stage(this.#kind.canvases, study.display_size);
    this.#buttons = Object.entries(this.#kind.answers).map(([answer, { label, key }]) => {
      const give = () => this.#stage.scale && this.#onAnswer?.(answer);
      const button = document.createElement("button");
      Object.assign(button, { textContent: label, value: answer, disabled: true });
      button.addEventListener("click", give);
      element(answer)?.addEventListener("click", give);
      addEventListener("keydown", (event) => {
        // A held key must not answer the next trial, nor a browser shortcut this one.
        const isPlain = !(event.repeat || event.ctrlKey || event.altKey || event.metaKey);
        if (isPlain && event.key.toLowerCase() === key) give();
      });
      return button;
    });
    element("question").textContent = this.#kind.question;
    element("answers").replaceChildren(...this.#buttons);
  }

  /** Present a trial, and return the answer with what was measured. */
  async ask({ size, patches }) {
    const decoded = Object.entries(patches).map(([place, data]) => [place, decode(data, size)]);
    await this.#stage.prepare(size);
    const lasted = await this.#kind.present(this.#stage, Object.fromEntries(decoded), this.#study);
    const asked = performance.now();
    const answer = await new Promise((resolve) => this.#listen(resolve));
    this.#listen(null);
    const display = { pixel_ratio: devicePixelRatio, scale: this.#stage.scale };
    return { answer, response_ms: tenths(performance.now() - asked), ...display, ...lasted };
  }

  feedback(given, right) {
    return `${given === right ? "Correct." : "Not quite."} ${this.#kind.answers[right].why}`;
  }

  blank() {
    this.#stage.show();
  }

  #listen(onAnswer) {
    this.#onAnswer = onAnswer;
    for (const button of this.#buttons) button.disabled = !onAnswer;
  }
}
