// Time passes in the page only when the test says so, and never while a request is under way.
// Nothing that a test sees then depends on the speed of the machine.
let now = 0;
let frames = [];
const timers = new Map();
let lastTimer = 0;
let requests = 0;

performance.now = () => now;
AbortSignal.timeout = () => undefined;
window.requestAnimationFrame = (callback) => frames.push(callback);
window.clearTimeout = (timer) => timers.delete(timer);
window.setTimeout = (callback, ms, ...more) => {
  timers.set(++lastTimer, [now + ms, () => callback(...more)]);
  return lastTimer;
};

const realFetch = fetch;
window.fetch = async (...request) => {
  requests++;
  try {
    const response = await realFetch(...request);
    const text = await response.text();
    return { ok: response.ok, status: response.status, json: async () => JSON.parse(text) };
  } finally {
    requests--;
  }
};

const rest = (ms = 0) => scheduler.postTask(() => {}, { delay: ms });

/** Draw frames until a condition holds. With `slowNetwork`, time passes during requests too. */
window.runUntil = async (condition, hertz, slowNetwork = false) => {
  for (const end = now + 60000; now < end; ) {
    for (await rest(); requests && !slowNetwork; ) await rest(5);
    if (condition()) return;
    now += 1000 / hertz;
    for (const [timer, [due, callback]] of timers) {
      if (due <= now && timers.delete(timer)) callback();
    }
    for (const callback of frames.splice(0)) callback(now);
  }
  throw new Error(`never true: ${condition}`);
};

window.run = (ms, hertz) => {
  const end = now + ms;
  return runUntil(() => now >= end, hertz);
};

window.shows = (selector) => document.querySelector(selector)?.checkVisibility();
window.asks = () => shows("#answers button:enabled");
window.isLit = () =>
  document.querySelector("canvas")?.getContext("2d").getImageData(0, 0, 1, 1).data[3] > 0;
