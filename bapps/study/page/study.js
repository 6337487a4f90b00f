// A study from consent to completion. The server knows where each person is, so a reload resumes.

import { element, next, pause, showSection } from "./elements.js";
import { identity, isPreview, isRecruited, mturkSubmission, nextSet, studyName } from "./link.js";
import { Refusal, call } from "./server.js";
import { Trials } from "./trials.js";

// The blank between trials also swallows the second half of a double click.
const BLANK_MS = { "2afc": 250, jnd: 500 };
const FEEDBACK_MS = { right: 900, wrong: 2200 };

let study;
let trials;

const join = (consent) => call("api/join", { ...identity(study.kind), consent });

async function main() {
  study = await call(`api/study?${new URLSearchParams({ study: studyName })}`);
  document.title = study.title;
  trials = new Trials(study);
  if (isPreview) return preview();
  let state = await join(false);
  if (!state) {
    await welcome();
    state = await join(true);
  }
  if (!state.answered && study.practice.length) {
    await practise();
    await tell("That was the practice. From here on there is no feedback.", { wait: true });
  }
  for (;;) {
    await complete(await judge(state));
    const goBack = nextSet(study.kind);
    state = await join(true).catch((refusal) => {
      goBack();
      throw refusal;
    });
  }
}

async function preview() {
  element("preview").hidden = false;
  element("agree").textContent = "Try the practice";
  await welcome();
  await practise();
  await tell("That was a preview, and nothing was recorded. Accept the task to take part.");
}

async function welcome() {
  for (const part of ["title", "consent", "instructions"]) element(part).textContent = study[part];
  showSection("welcome");
  await next(element("agree"), "click");
}

async function practise() {
  for (const [done, trial] of study.practice.entries()) {
    showProgress("Practice", done, study.practice.length);
    await pause(BLANK_MS[study.kind]);
    const { answer } = await trials.ask(trial);
    element("feedback").textContent = trials.feedback(answer, trial.answer);
    await pause(answer === trial.answer ? FEEDBACK_MS.right : FEEDBACK_MS.wrong);
    element("feedback").textContent = "";
    trials.blank();
  }
}

/** Run the session's trials. Each reply says that a vote is saved, and brings the next trial. */
async function judge(state) {
  let blank = pause(BLANK_MS[study.kind]);
  while (state.trial) {
    showProgress("Trial", state.answered, state.total);
    await blank;
    const vote = { trial: state.trial.number, ...(await trials.ask(state.trial)) };
    trials.blank();
    blank = pause(BLANK_MS[study.kind]);
    state = await call("api/vote", vote, state.token).catch((refusal) => {
      if (refusal.status === 409) return join(false); // Another tab answered first.
      throw refusal;
    });
  }
  return state.completion;
}

/** Show the code and leave as the platform expects. Returns only if more trials are asked for. */
async function complete({ code, url }) {
  const submission = mturkSubmission(study.mturk_origins);
  element("code").textContent = code;
  element("more").hidden = isRecruited || Boolean(url);
  showSection("done");
  if (submission) {
    const form = Object.assign(element("mturk"), { action: submission.action, hidden: false });
    form.elements.assignmentId.value = submission.assignmentId;
    form.elements.code.value = code;
    form.submit();
  } else if (url) {
    Object.assign(element("return"), { href: url, hidden: false });
    location.assign(url);
  }
  await next(element("more"), "click");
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
  if (wait) await next(element("continue"), "click");
}

main().catch((error) => {
  tell(error instanceof Refusal ? error.message : `The study cannot run here. ${error}`);
});
