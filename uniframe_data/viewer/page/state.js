// What the page shows, which its address keeps. The other modules listen for "episode", "step", "checks" and "marks",
// and for "leaving", which comes as soon as another episode is asked for.

import { askJson, showError } from "./api.js";

export const state = { dataset: null, episode: null, about: null, length: 0, step: 0 };
// What is to be edited, by episode.
export const marks = { drop: new Set(), trim: {}, task: {} };

const events = new EventTarget();
export const on = (name, listener) => events.addEventListener(name, listener);
export const tell = (name) => events.dispatchEvent(new Event(name));

let addressTimer = null;

export function keepInAddress() {
  clearTimeout(addressTimer);
  addressTimer = null;
  history.replaceState(null, "", `#episode=${state.episode}&step=${state.step}`);
}

export function placeInAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const number = (name) => (/^\d+$/.test(asked.get(name) ?? "") ? Number(asked.get(name)) : null);
  return { episode: number("episode"), step: number("step") ?? 0 };
}

export function goTo(step, isPlaying = false) {
  state.step = Math.max(0, Math.min(state.length - 1, step));
  // Browsers limit how often the address may change.
  if (isPlaying) addressTimer ??= setTimeout(keepInAddress, 500);
  else keepInAddress();
  tell("step");
}

let wanted = null;

export async function showEpisode(number, step = 0) {
  wanted = number;
  tell("leaving");
  const about = await askJson(`episode/${number}`);
  if (wanted !== number) return;
  showError(null);
  Object.assign(state, { episode: number, about, length: about.length, step: 0 });
  tell("episode");
  goTo(step);
}
