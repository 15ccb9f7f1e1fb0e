// This browser tab's name. It outlasts a reload, and no other tab has it.

const KEY = "lm-playground/this-tab";

/** A duplicated tab gets a copy of the session's storage, so the name lies there only while the page is away. */
function claim() {
  const fresh = crypto.getRandomValues(new Uint32Array(1))[0].toString(36);
  try {
    const name = sessionStorage.getItem(KEY) ?? fresh;
    sessionStorage.removeItem(KEY);
    addEventListener("pagehide", () => sessionStorage.setItem(KEY, name));
    addEventListener("pageshow", () => sessionStorage.removeItem(KEY));
    return name;
  } catch {
    return fresh;
  }
}

export const THIS_TAB = claim();
