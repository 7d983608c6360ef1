// The list of episodes, a page at a time, in the order and with the filters that are chosen.

import { askJson, byId, counted, make } from "./api.js";
import { marks, on, showEpisode, state } from "./state.js";

export const filter = { kind: "" };
export const inWords = (kind) => kind.replaceAll("_", " ");
let page = { total: 0, offset: 0, pageSize: 1, items: [] };
let requests = 0;
let wantedPlace = { offset: 0 }; // A refresh goes there, even if the answer to the user's own request is still to come.

function entry({ number, length, task, findings }) {
  const kinds = [...new Set(findings.map(([, kind]) => inWords(kind)))];
  const badge = make("span", kinds.join(", "), { className: `badge ${findings[0]?.[0] ?? ""}` });
  const about = [counted(length, "step"), marks.trim[number] && "to be trimmed", marks.task[number] ?? task].filter(Boolean);
  const button = make("button", `Episode ${number}`, { id: `episode-${number}`, ariaCurrent: number === state.episode });
  button.append(badge, make("span", about.join(" · "), { className: "quiet" }));
  button.classList.toggle("dropped", marks.drop.has(number));
  button.onclick = () => showEpisode(number);
  return make("li", "", {}, button);
}

function show() {
  byId("episodes").replaceChildren(...page.items.map(entry));
  const last = page.offset + page.items.length;
  byId("listed").textContent = page.total ? `${page.offset + 1} to ${last} of ${page.total.toLocaleString("en")}` : "No episode fits";
  byId("earlier").disabled = page.offset === 0;
  byId("later").disabled = last >= page.total;
}

// `place` is an offset, or the episode that the page is to be around.
export async function list(place = { offset: 0 }) {
  const request = ++requests;
  wantedPlace = place;
  const choice = { sort: byId("sort").value, search: byId("search").value, kind: filter.kind, ...place };
  const answer = await askJson(`episodes?${new URLSearchParams(choice)}`);
  if (request !== requests) return;
  page = answer;
  wantedPlace = { offset: page.offset };
  show();
}

async function showCurrent() {
  if (page.items.some((item) => item.number === state.episode)) show();
  else await list({ offset: page.offset, around: state.episode });
  byId(`episode-${state.episode}`)?.scrollIntoView({ block: "nearest" });
}

// The episode before or after this one, in the list as it is.
export async function showNeighbour(direction) {
  let at = page.items.findIndex((item) => item.number === state.episode) + direction;
  if (page.offset + at < 0 || page.offset + at >= page.total) return;
  if (!page.items[at]) {
    await list({ offset: page.offset + direction * page.pageSize });
    at = direction > 0 ? 0 : page.items.length - 1;
  }
  await showEpisode(page.items[at].number);
}

export function startList() {
  byId("sort").onchange = byId("search").oninput = () => list();
  byId("go-to").onchange = (event) => event.target.value && showEpisode(Number(event.target.value));
  byId("earlier").onclick = () => list({ offset: page.offset - page.pageSize });
  byId("later").onclick = () => list({ offset: page.offset + page.pageSize });
  on("episode", showCurrent);
  on("marks", show);
  on("checks", () => list(wantedPlace));
}
