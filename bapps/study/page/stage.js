// Draws patches so that each of their pixels is a whole square of device pixels.

import { interrupt } from "./attention.js";
import { element, next, showTrouble } from "./elements.js";

// In CSS pixels: the gap beside a patch, and the room that text and buttons need.
const GAP = { least: 6, most: 32 };
const ROOM = { above: 76, below: 104 };

export const NO_ROOM =
  "The pictures do not fit. Turn your phone, enlarge the window, or use a larger screen.";

/** A canvas with a patch, from its RGB bytes. The canvas has a fourth byte a pixel, for opacity. */
export function decode(base64, size) {
  const bytes = atob(base64);
  const image = new ImageData(size, size);
  image.data.fill(255);
  for (let i = 0; i < bytes.length; i++) image.data[i + Math.floor(i / 3)] = bytes.charCodeAt(i);
  const canvas = Object.assign(document.createElement("canvas"), { width: size, height: size });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** The next length that is whole in both CSS and device pixels, so that layout keeps it. */
function padded(length, ratio) {
  while (Math.abs(length * ratio - Math.round(length * ratio)) > 0.02) length++;
  return length;
}

export class Stage {
  #displaySize;
  #canvases;
  #patches = [];
  #size = 0;

  /** A row of canvases with these ids, each at most `displaySize` CSS pixels wide. */
  constructor(ids, displaySize) {
    this.#displaySize = displaySize;
    this.#canvases = ids.map((id) => Object.assign(document.createElement("canvas"), { id }));
    element("patches").replaceChildren(...this.#canvases);
    addEventListener("resize", () => this.#followWindow());
    this.#followPixelRatio();
  }

  /** Get ready for patches of a size, and wait until the window has room for them. */
  async prepare(size) {
    this.#size = size;
    this.#layOut();
    while (!this.scale) await next(window, "resize");
  }

  /** Device pixels for each pixel of a patch of this size: 0 if the window is too small. */
  scaleFor(size) {
    const count = this.#canvases.length;
    const across = (innerWidth - (count + 1) * GAP.least) / count;
    const room = Math.min(across, innerHeight - ROOM.above - ROOM.below);
    // The thousandth keeps a ratio such as 1.1 from falling just short of a whole number.
    const fitting = (length) => Math.floor((length * devicePixelRatio) / size + 1e-3);
    return Math.max(0, Math.min(Math.max(1, fitting(this.#displaySize)), fitting(room)));
  }

  /** Show a decoded patch on each canvas. None at all blanks the stage. */
  show(...patches) {
    const side = this.scale * this.#size;
    this.#patches = patches;
    this.#canvases.forEach((canvas, i) => {
      const context = canvas.getContext("2d");
      context.clearRect(0, 0, canvas.width, canvas.height);
      context.imageSmoothingEnabled = false;
      if (patches[i]) context.drawImage(patches[i], 0, 0, side, side);
    });
  }

  #layOut() {
    if (!this.#size) return;
    const ratio = devicePixelRatio;
    const count = this.#canvases.length;
    const width = innerWidth * ratio;
    const height = (innerHeight - ROOM.above - ROOM.below) * ratio;
    this.scale = this.scaleFor(this.#size);
    showTrouble(this.scale ? "" : NO_ROOM);

    const side = this.scale * this.#size;
    const gap = Math.floor(Math.min(GAP.most * ratio, (width - count * side) / (count + 1)));
    const left = Math.floor((width - count * side - (count - 1) * gap) / 2);
    const top = Math.floor(ROOM.above * ratio + (height - side) / 2);
    // A transform, unlike a width or an offset, is not rounded to CSS pixels on its way.
    this.#canvases.forEach((canvas, i) => {
      const x = left + i * (side + gap);
      canvas.width = canvas.height = padded(side, ratio);
      canvas.style.transform = `scale(${1 / ratio}) translate(${x}px, ${top}px)`;
    });
    element("trial").style.setProperty("--above", `${top / ratio}px`);
    element("trial").style.setProperty("--below", `${(top + side) / ratio}px`);
    this.show(...this.#patches);
  }

  #followWindow() {
    const before = this.scale;
    this.#layOut();
    if (this.scale !== before) interrupt();
  }

  // Moving a window to another screen changes the ratio without a resize.
  async #followPixelRatio() {
    for (;;) {
      await next(matchMedia(`(resolution: ${devicePixelRatio}dppx)`), "change");
      this.#followWindow();
    }
  }
}
