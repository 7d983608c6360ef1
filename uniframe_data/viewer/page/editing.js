// Marks episodes to drop, trim or relabel, and has the server apply all the marks as one commit.

import { ask, byId, counted } from "./api.js";
import { marks, on, state, tell } from "./state.js";

// The address gives the token once. It is then kept out of sight, so that a shared address cannot edit.
const given = new URLSearchParams(location.search).get("token");
if (given) {
  sessionStorage.setItem("token", given);
  history.replaceState(null, "", location.pathname + location.hash);
}

const keptSteps = () => marks.trim[state.episode] ?? [0, state.length];

function pendingChanges() {
  const counts = { drop: marks.drop.size, trim: Object.keys(marks.trim).length, relabel: Object.keys(marks.task).length };
  return Object.entries(counts).flatMap(([verb, count]) => (count ? [`${verb} ${counted(count, "episode")}`] : []));
}

function show() {
  const [start, stop] = keptSteps();
  byId("drop").checked = marks.drop.has(state.episode);
  byId("kept").value = state.episode in marks.trim ? `keeps steps ${start} to ${stop - 1}` : "";
  byId("pending").hidden = !pendingChanges().length;
  byId("pending-text").textContent = `Not applied yet: ${pendingChanges().join(", ")}.`;
}

function showEpisode() {
  byId("task").value = marks.task[state.episode] ?? state.about.task;
  for (const id of ["trim-start", "trim-stop", "keep-all", "task"]) byId(id).disabled = !state.length;
  show();
}

function keep(start, stop) {
  if (start >= stop) throw new Error("The start must come before the end. Press Keep all to begin again.");
  if (start === 0 && stop === state.length) delete marks.trim[state.episode];
  else marks.trim[state.episode] = [start, stop];
  tell("marks");
}

function discard() {
  marks.drop.clear();
  Object.assign(marks, { trim: {}, task: {} });
  showEpisode();
  tell("marks");
}

async function apply() {
  const body = JSON.stringify({ ...marks, drop: [...marks.drop], revision: state.dataset.revision });
  await ask("edit", { method: "POST", body, headers: { "X-Token": sessionStorage.getItem("token") ?? "" } });
  discard();
  history.replaceState(null, "", location.pathname); // The episodes have new numbers.
  location.reload();
}

export function startEditing() {
  byId("editing").hidden = false;
  byId("drop").onchange = (event) => {
    marks.drop[event.target.checked ? "add" : "delete"](state.episode);
    tell("marks");
  };
  byId("task").oninput = (event) => {
    if (event.target.value === state.about.task) delete marks.task[state.episode];
    else marks.task[state.episode] = event.target.value;
    tell("marks");
  };
  byId("trim-start").onclick = async () => keep(state.step, keptSteps()[1]);
  byId("trim-stop").onclick = async () => keep(keptSteps()[0], state.step + 1);
  byId("keep-all").onclick = async () => keep(0, state.length);
  byId("discard").onclick = discard;
  byId("apply").onclick = apply;
  addEventListener("beforeunload", (event) => pendingChanges().length && event.preventDefault());
  on("episode", showEpisode);
  on("marks", show);
}
