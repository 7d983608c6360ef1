// What the checks have found: a summary that filters the list, and each finding of this episode.

import { askJson, byId, counted, make } from "./api.js";
import { filter, inWords, list } from "./episodes.js";
import { goTo, on, state, tell } from "./state.js";

const PAUSE_MS = 700;
const line = (finding) => `${finding.key ? `${finding.key}: ` : ""}${finding.message}`;
let summary = null;

function filterButton(text, kind, severity) {
  const onclick = () => {
    filter.kind = filter.kind === kind ? "" : kind;
    showSummary();
    list();
  };
  return make("li", "", {}, make("button", text, { className: `link ${severity}`, ariaPressed: filter.kind === kind, onclick }));
}

function showSummary() {
  const all = counted(state.dataset.episodes, "episode");
  const outcome = summary.flagged ? `Findings in ${summary.flagged} of ${all}` : `No finding in ${all}`;
  byId("checked").textContent = summary.fault ?? (summary.isDone ? outcome : `Checked ${summary.checked} of ${all}…`);
  const buttons = summary.kinds.map(({ severity, kind, episodes }) => filterButton(`${severity}: ${inWords(kind)} (${episodes})`, kind, severity));
  byId("kinds").replaceChildren(...(buttons.length ? [filterButton("any finding", "any", ""), ...buttons] : []));
  byId("dataset-findings").replaceChildren(...summary.ofDataset.map((finding) => make("li", line(finding), { className: finding.severity })));
}

async function showFindings() {
  const { episode } = state;
  const findings = await askJson(`findings/${episode}`);
  if (episode !== state.episode) return;
  const button = (finding) => make("button", `${line(finding)} (${finding.severity})`, { className: `link ${finding.severity}`, onclick: () => goTo(finding.steps[0]) });
  const nothing = summary?.isDone ? "Nothing found." : "Nothing found so far. Lengths and duplicates come when all episodes are checked.";
  byId("findings").replaceChildren(...(findings.length ? findings.map(button) : [nothing]).map((item) => make("li", "", {}, item)));
}

async function follow() {
  const before = JSON.stringify(summary?.kinds);
  summary = await askJson("checks");
  showSummary();
  if (JSON.stringify(summary.kinds) !== before) tell("checks");
  if (!summary.isDone) setTimeout(follow, PAUSE_MS);
  else if (state.episode !== null) showFindings();
}

export function startFindings() {
  on("episode", () => {
    byId("findings").replaceChildren(make("li", "Checking…"));
    showFindings();
  });
  follow();
}
