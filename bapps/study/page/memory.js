// What the page remembers across a reload.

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
