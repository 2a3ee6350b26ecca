// What has been typed or chosen and not yet sent, by place. It outlasts a change of screen, and a reload of the tab.

import { useState } from "./ui.js";

const drafts = new Map();

function store(place, draft) {
  try {
    sessionStorage.setItem(`draft ${place}`, JSON.stringify(draft));
  } catch {
    // Its files are more than a browser keeps. The words still fit.
    if (draft.files?.length) store(place, { ...draft, files: [] });
  }
}

/** Gives the draft, a function that changes some of its fields, and one that returns it as it is by then. */
export function useDraft(place, blank) {
  const [, redraw] = useState();
  function current() {
    if (!drafts.has(place)) drafts.set(place, JSON.parse(sessionStorage.getItem(`draft ${place}`)) ?? blank);
    return drafts.get(place);
  }
  function edit(fields) {
    drafts.set(place, { ...current(), ...fields });
    store(place, current());
    redraw({});
  }
  return [current(), edit, current];
}
