// Starts the parts of the page, fills its tables, and takes the keyboard.

import { askJson, byId, counted, make, showError } from "./api.js";
import { startEditing } from "./editing.js";
import { showNeighbour, startList } from "./episodes.js";
import { startFindings } from "./findings.js";
import { play, startPlayer } from "./player.js";
import { startPlots } from "./plots.js";
import { goTo, on, placeInAddress, showEpisode, state } from "./state.js";

const tableRow = (cells) => make("tr", "", {}, ...cells.map((cell) => make("td", cell)));

function sizeText(bytes) {
  if (bytes === null) return "";
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

async function showKeys() {
  const row = ([key, each, storage, size, isShown]) => tableRow([key, each, storage, sizeText(size), isShown ? "" : "not drawn"]);
  byId("keys").append(...(await askJson("keys")).map(row));
}

function showAbout() {
  const { task, metadata } = state.about;
  byId("heading").textContent = `Episode ${state.episode}${task ? `: ${task}` : ""}`;
  byId("metadata").replaceChildren(...Object.entries(metadata).map(tableRow));
}

const isTyping = (event) => event.target.matches?.("#search, #task") || (event.target.id === "go-to" && event.key !== " ");

function onKey(event) {
  const far = event.shiftKey ? 10 : 1;
  const action = {
    ArrowLeft: () => goTo(state.step - far, event.repeat),
    ArrowRight: () => goTo(state.step + far, event.repeat),
    Home: () => goTo(0),
    End: () => goTo(state.length),
    ArrowUp: () => showNeighbour(-1),
    ArrowDown: () => showNeighbour(1),
    " ": () => play(),
  }[event.key];
  if (!action || event.altKey || event.ctrlKey || event.metaKey || isTyping(event)) return;
  event.preventDefault();
  action();
}

async function followAddress() {
  const { episode, step } = placeInAddress();
  try {
    await showEpisode(episode ?? state.dataset.firstEpisode, step);
  } catch (error) {
    await showEpisode(state.dataset.firstEpisode);
    showError(error);
  }
}

async function start() {
  const dataset = (state.dataset = await askJson("dataset"));
  document.title = byId("title").textContent = dataset.title;
  const facts = [dataset.format, counted(dataset.episodes, "episode"), counted(dataset.steps, "step"), dataset.fps && `${dataset.fps} fps`];
  byId("summary").textContent = [...facts, dataset.revision && `revision ${dataset.revision}`].filter(Boolean).join(" · ");
  on("episode", showAbout);
  startList();
  startPlayer();
  startPlots();
  startFindings();
  if (dataset.mayEdit) startEditing();
  showKeys();
  addEventListener("keydown", onKey, true);
  // A button or a checkbox that has the focus would be pressed when Space is let go.
  addEventListener("keyup", (event) => event.key === " " && !isTyping(event) && event.preventDefault(), true);
  addEventListener("hashchange", followAddress);
  if (dataset.firstEpisode !== null) await followAddress();
}

addEventListener("unhandledrejection", (event) => showError(event.reason));
start();
