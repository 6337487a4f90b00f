// A screen that refreshes only when the test says so, at whatever rate it names.
let now = 0;
let waiting = [];
window.requestAnimationFrame = (callback) => waiting.push(callback);
window.wantsFrame = () => waiting.length > 0;
window.runFrames = async (ms, hertz) => {
  for (const end = now + ms; now < end; ) {
    now += 1000 / hertz;
    for (const callback of waiting.splice(0)) callback(now);
    for (let turn = 0; turn < 10; turn++) await null; // Lets the page's own awaits move on.
  }
};

// Pauses pass ten times as fast, so the feedback given in them is kept for the test to read.
const realTimeout = setTimeout;
window.setTimeout = (callback, ms, ...more) => realTimeout(callback, ms / 10, ...more);
window.feedbackGiven = "";
new MutationObserver(() => {
  feedbackGiven = document.getElementById("feedback")?.textContent || feedbackGiven;
}).observe(document, { childList: true, subtree: true });
