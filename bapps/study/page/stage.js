// Draws patches so that each of their pixels is a whole square of device pixels.
//
// Patches are never shrunk, since that would hide the differences that people are to judge. If they
// do not fit, each canvas shows the same part of its patch, and dragging moves all parts together.

import { element, interrupt, next, showTrouble } from "./page.js";

// In CSS pixels: the gap beside a patch, and the room that text and buttons need.
const GAP = { least: 6, most: 32 };
const ROOM = { above: 76, below: 104 };
// Also in CSS pixels: a shorter movement is a click, and no drag.
const LEAST_DRAG = 5;
// In a patch's own pixels: the side of the smallest part that is worth judging.
const LEAST_PART = 256;

/** A trial's `size` is a square's side, or else a height and a width. */
function shapeOf(size) {
  const [height, width = height] = [size].flat();
  return { width, height };
}

export const NO_ROOM =
  "The pictures do not fit. Turn your phone, enlarge the window, or use a larger screen.";

/** A canvas with a patch, from its RGB bytes. The canvas has a fourth byte a pixel, for opacity. */
export function decode(base64, size) {
  const { width, height } = shapeOf(size);
  const bytes = atob(base64);
  const image = new ImageData(width, height);
  image.data.fill(255);
  for (let i = 0; i < bytes.length; i++) image.data[i + Math.floor(i / 3)] = bytes.charCodeAt(i);
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** The next length that is whole in both CSS and device pixels, so that layout keeps it. */
function padded(length, ratio) {
  while (Math.abs(length * ratio - Math.round(length * ratio)) > 0.02) length++;
  return length;
}

const clamp = (value, most) => Math.max(0, Math.min(Math.round(value), most));

export class Stage {
  #displaySize;
  #canDrag;
  #canvases;
  #patches = [];
  #size = 0;
  #part; // How much of a patch a canvas shows, in the patch's pixels.
  #corner; // Where in the patch that part begins.
  wasDragged = false;

  /** A row of canvases with these ids. A patch is enlarged to `displaySize` CSS pixels at most. */
  constructor(ids, displaySize, canDrag) {
    this.#displaySize = displaySize;
    this.#canDrag = canDrag;
    this.#canvases = ids.map((id) => Object.assign(document.createElement("canvas"), { id }));
    element("patches").replaceChildren(...this.#canvases);
    element("patches").addEventListener("pointerdown", (event) => this.#drag(event));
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
    const { width, height } = shapeOf(size);
    const room = this.#room();
    // The thousandth keeps a ratio such as 1.1 from falling just short of a whole number.
    const times = (length, pixels) => Math.floor((length * devicePixelRatio) / pixels + 1e-3);
    const whole = Math.min(times(room.width, width), times(room.height, height));
    const partFits = times(Math.min(room.width, room.height), LEAST_PART) >= 1;
    if (whole < 1) return Number(this.#canDrag && partFits);
    return Math.min(whole, Math.max(1, times(this.#displaySize, Math.max(width, height))));
  }

  /** Show a decoded patch on each canvas. None at all blanks the stage. */
  show(...patches) {
    this.#patches = patches;
    this.#canvases.forEach((canvas, i) => {
      const context = canvas.getContext("2d");
      context.clearRect(0, 0, canvas.width, canvas.height);
      if (!patches[i]) return;
      const { width, height } = this.#part;
      const source = [this.#corner.x, this.#corner.y, width, height];
      context.imageSmoothingEnabled = false;
      context.drawImage(patches[i], ...source, 0, 0, this.scale * width, this.scale * height);
    });
  }

  /** What one canvas may take, in CSS pixels. */
  #room() {
    const count = this.#canvases.length;
    const width = (innerWidth - (count + 1) * GAP.least) / count;
    return { width, height: innerHeight - ROOM.above - ROOM.below };
  }

  #layOut() {
    if (!this.#size) return;
    const ratio = devicePixelRatio;
    const count = this.#canvases.length;
    const shape = shapeOf(this.#size);
    const room = this.#room();
    this.scale = this.scaleFor(this.#size);
    showTrouble(this.scale ? "" : NO_ROOM);

    const part = (side) => clamp(Math.floor(room[side] * ratio + 1e-3), shape[side]);
    this.#part = { width: part("width"), height: part("height") };
    const hidden = { x: shape.width - this.#part.width, y: shape.height - this.#part.height };
    this.#corner = { x: hidden.x >> 1, y: hidden.y >> 1 };
    element("partial").hidden = !this.scale || !(hidden.x || hidden.y);

    const width = this.scale * this.#part.width;
    const height = this.scale * this.#part.height;
    const spare = innerWidth * ratio - count * width;
    const gap = Math.floor(Math.min(GAP.most * ratio, spare / (count + 1)));
    const left = Math.floor((spare - (count - 1) * gap) / 2);
    const top = Math.floor(ROOM.above * ratio + (room.height * ratio - height) / 2);
    // A transform, unlike a width or an offset, is not rounded to CSS pixels on its way.
    this.#canvases.forEach((canvas, i) => {
      const x = left + i * (width + gap);
      canvas.width = padded(width, ratio);
      canvas.height = padded(height, ratio);
      canvas.style.transform = `scale(${1 / ratio}) translate(${x}px, ${top}px)`;
    });
    element("trial").style.setProperty("--above", `${top / ratio}px`);
    element("trial").style.setProperty("--below", `${(top + height) / ratio}px`);
    this.show(...this.#patches);
  }

  #drag(start) {
    this.wasDragged = false;
    if (element("partial").hidden) return;
    const from = this.#corner;
    const { width, height } = shapeOf(this.#size);
    const move = ({ clientX, clientY }) => {
      const [x, y] = [clientX - start.clientX, clientY - start.clientY];
      this.wasDragged ||= Math.hypot(x, y) >= LEAST_DRAG;
      this.#corner = {
        x: clamp(from.x - x * devicePixelRatio, width - this.#part.width),
        y: clamp(from.y - y * devicePixelRatio, height - this.#part.height),
      };
      this.show(...this.#patches);
    };
    addEventListener("pointermove", move);
    const ends = ["pointerup", "pointercancel"].map((type) => next(window, type));
    Promise.race(ends).then(() => removeEventListener("pointermove", move));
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
