// What the link says of the participant. Prolific and MTurk each add parameters of their own.

const query = new URLSearchParams(location.search);
const first = (...names) => names.map((name) => query.get(name)).find(Boolean);
const named = first("PROLIFIC_PID", "workerId", "participant");
const assigned = first("SESSION_ID", "assignmentId");

export const studyName = query.get("study") ?? "";

export const isPreview =
  query.has("preview") ||
  assigned === "ASSIGNMENT_ID_NOT_AVAILABLE" ||
  /^\{\{%.*%\}\}$/.test(named ?? ""); // Prolific's placeholder, not filled in.

/** A platform pays by the session, so it is the platform that offers more. */
export const isRecruited = Boolean(first("PROLIFIC_PID", "workerId") || assigned);

// Storage is left alone for recruited people: browsers deny it to a page in MTurk's frame.
export function identity(kind) {
  return {
    study: kind,
    participant: named ?? browserName(),
    assignment: isRecruited ? (assigned ?? "") : (localStorage.getItem(setKey(kind)) ?? ""),
  };
}

/** Move on to another session of the same person, and return the way back. */
export function nextSet(kind) {
  const current = localStorage.getItem(setKey(kind)) ?? "";
  localStorage.setItem(setKey(kind), Number(current) + 1);
  return () => localStorage.setItem(setKey(kind), current);
}

/** Where to submit the HIT. The link is anyone's to write, so only listed origins count. */
export function mturkSubmission(origins) {
  const given = query.get("turkSubmitTo")?.replace(/\/$/, "");
  if (!origins.includes(given)) return null;
  return { action: `${given}/mturk/externalSubmit`, assignmentId: assigned };
}

function setKey(kind) {
  return `bapps set ${kind} ${named ?? ""}`;
}

function browserName() {
  if (!localStorage.getItem("bapps participant")) {
    const words = crypto.getRandomValues(new Uint32Array(4));
    const random = Array.from(words, (word) => word.toString(36)).join("");
    localStorage.setItem("bapps participant", `anonymous-${random}`);
  }
  return localStorage.getItem("bapps participant");
}
