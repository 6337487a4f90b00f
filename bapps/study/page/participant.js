// Who the participant is, and what the page remembers of them across a reload.

const query = new URLSearchParams(location.search);
const named = query.get("PROLIFIC_PID") || query.get("participant");
const submission = query.get("SESSION_ID") ?? "";

export const studyName = query.get("study") ?? "";

const isPlaceholder = /^\{\{%.*%\}\}$/.test(named ?? ""); // Prolific has not filled it in.
export const isPreview = query.has("preview") || isPlaceholder;

/** Prolific pays for one session at a time, so the page offers its participants no further one. */
export const isRecruited = Boolean(query.get("PROLIFIC_PID") || submission);

export function participant() {
  if (named) return named;
  if (!recall("participant")) {
    const words = crypto.getRandomValues(new Uint32Array(4));
    remember("participant", `anonymous-${Array.from(words, (w) => w.toString(36)).join("")}`);
  }
  return recall("participant");
}

/** The name that tells this session apart from the same person's other sessions. */
export const assignment = (kind) => (isRecruited ? submission : (recall(setKey(kind)) ?? ""));

export const nextAssignment = (kind) => String(Number(assignment(kind)) + 1);

/** From now on, a reload leads to this session. */
export const keepAssignment = (kind, name) => remember(setKey(kind), name);

function setKey(kind) {
  return `set ${kind} ${named ?? ""}`;
}

// Some browsers deny local storage. The tab's history entry then serves until the tab is closed.
export function recall(key) {
  try {
    return localStorage.getItem(`bapps ${key}`) ?? history.state?.[key];
  } catch {
    return history.state?.[key];
  }
}

export function remember(key, text) {
  try {
    localStorage.setItem(`bapps ${key}`, text);
  } catch {
    history.replaceState({ ...history.state, [key]: text }, "");
  }
}
