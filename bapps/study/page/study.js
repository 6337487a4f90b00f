// A study from consent to completion. The server knows where each person is, so a reload resumes.

import {
  element,
  interrupt,
  next,
  pause,
  regainAttention,
  showSection,
  showTrouble,
} from "./page.js";
import * as person from "./participant.js";
import { recall, remember } from "./participant.js";
import { Refusal, call } from "./server.js";
import { NO_ROOM } from "./stage.js";
import { Trials } from "./trials.js";

const FEEDBACK_MS = { right: 900, wrong: 2200 };
const DOUBLE_CLICK_MS = 500;
const CODE_SHOWN_MS = 2000;
const RETURN_IT = person.isRecruited ? "\n\nPlease return the study on Prolific." : "";
const OR_RETURN_IT = person.isRecruited ? " If you cannot, return the study on Prolific." : "";

let study;
let trials;

function join(consent, assignment = person.assignment(study.kind)) {
  const who = { study: study.kind, participant: person.participant(), assignment };
  return call("api/join", { ...who, consent });
}

async function main() {
  const participant = person.isPreview ? "" : person.participant();
  study = await call(`api/study?${new URLSearchParams({ study: person.studyName, participant })}`);
  document.title = study.title;
  trials = new Trials(study);
  if (person.isPreview) return preview();
  let state = await join(false);
  if (state) {
    interrupt(); // After a reload, a JND pair is shown only once a key is pressed.
  } else {
    if (!study.trials) return tell(study.no_rows + RETURN_IT);
    await welcome();
    try {
      state = await join(true);
    } catch (refusal) {
      return tell(refusal.message + RETURN_IT); // Someone else took the last rows meanwhile.
    }
  }
  const isAtStart = state.trial && !state.answered;
  if (isAtStart && study.practice.length && recall("practised") !== state.token) {
    await practise();
    remember("practised", state.token);
    await tell("That was the practice. From here on there is no feedback.", { wait: true });
  }
  for (;;) {
    showEarlierCodes(state.earlier_codes);
    await complete(await judge(state), state.token);
    state = await anotherSet();
    remember("practised", state.token);
  }
}

async function preview() {
  element("preview").hidden = false;
  element("agree").textContent = "Try the practice";
  await welcome();
  await practise();
  await tell("That was a preview, and nothing was recorded.");
}

/** Ask for consent, which can be given only while the pictures would fit the window. */
async function welcome() {
  for (const part of ["title", "consent", "instructions"]) element(part).textContent = study[part];
  const practice = study.practice.length ? `, after ${study.practice.length} for practice` : "";
  const time = study.minutes > 1 ? `${study.minutes} minutes` : "a minute";
  element("length").textContent = `${study.trials} trials${practice}: about ${time} in all.`;
  element("length").hidden = !study.trials;
  const checkRoom = () => {
    element("agree").disabled = !trials.fits(study.size);
    showTrouble(element("agree").disabled ? NO_ROOM + OR_RETURN_IT : "");
  };
  checkRoom();
  addEventListener("resize", checkRoom);
  showSection("welcome");
  await next(element("agree"), "click");
  removeEventListener("resize", checkRoom);
  regainAttention();
}

async function practise() {
  for (const [done, trial] of study.practice.entries()) {
    showProgress("Practice", done, study.practice.length);
    await trials.blank();
    const { answer } = await trials.ask(trial);
    element("feedback").textContent = trials.feedback(answer, trial.answer);
    await pause(answer === trial.answer ? FEEDBACK_MS.right : FEEDBACK_MS.wrong);
    element("feedback").textContent = "";
  }
}

/** Run the session's trials. Each reply says that a vote is saved, and brings the next trial. */
async function judge(state) {
  let blank = trials.blank();
  while (state.trial) {
    showProgress("Trial", state.answered, state.total);
    await blank;
    const asked = await trials.ask(state.trial, showingCounter(state));
    const vote = { trial: state.trial.number, ...asked };
    blank = trials.blank();
    state = await call("api/vote", vote, state.token).catch((refusal) => {
      if (refusal.status === 409) return join(false); // Another tab answered first.
      throw refusal;
    });
  }
  return state.completion;
}

/** A function that notes a showing of the current trial, and returns how many came before. */
function showingCounter({ token, trial }) {
  return () => {
    const [number, count] = JSON.parse(recall(`shown ${token}`) ?? "[]");
    const before = number === trial.number ? count : 0;
    remember(`shown ${token}`, JSON.stringify([trial.number, before + 1]));
    return before;
  };
}

/**
 * Show the code, and hand it in if there is an address for that. The address opens in another tab:
 * a page cannot tell whether another site answers with an error, and the code must stay in sight.
 * A pop-up blocker may stop that tab, so the page never says that the code was handed in.
 */
async function complete({ code, url }, token) {
  element("code").textContent = code;
  element("more").hidden = person.isRecruited || Boolean(url);
  element("more").disabled = true;
  element("return").href = url ?? "";
  element("hand-in").hidden = !url;
  showSection("done");
  element("return").focus();
  await pause(url ? CODE_SHOWN_MS : DOUBLE_CLICK_MS);
  element("more").disabled = false;
  if (url && recall("returned") !== token) {
    remember("returned", token);
    open(url, "_blank", "noopener");
  }
}

/** Wait for "Judge another set", and return the new session. A refusal leaves the code showing. */
async function anotherSet() {
  for (;;) {
    await next(element("more"), "click");
    const assignment = person.nextAssignment(study.kind);
    try {
      const state = await join(true, assignment);
      person.keepAssignment(study.kind, assignment);
      element("no-more").textContent = "";
      regainAttention();
      return state;
    } catch (refusal) {
      element("no-more").textContent = refusal.message;
    }
  }
}

function showEarlierCodes(codes) {
  element("earlier").hidden = !codes.length;
  element("earlier-codes").textContent = codes.join(", ");
}

function showProgress(label, done, total) {
  Object.assign(element("progress"), { max: total, value: done });
  element("count").textContent = `${label} ${done + 1} of ${total}`;
  showSection("trial");
}

async function tell(text, { wait = false } = {}) {
  element("message-text").textContent = text;
  element("continue").hidden = !wait;
  showSection("message");
  element("continue").focus();
  if (!wait) return;
  await next(element("continue"), "click");
  regainAttention();
}

main().catch((error) => {
  tell(error instanceof Refusal ? error.message : `The study cannot run here. ${error}`);
});
