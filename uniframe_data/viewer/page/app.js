// Text from the dataset reaches the page only through textContent, or through plotText.
"use strict";

const MARGIN = { l: 48, r: 130, t: 4, b: 22 };
const MOST_LEGEND_ENTRIES = 9;
const state = { dataset: null, episode: -1, length: 0, step: 0, pages: 0, timer: null, loading: false };
const byId = (id) => document.getElementById(id);

function make(tag, text = "", properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), { textContent: text }, properties);
  node.append(...children);
  return node;
}

const tableRow = (cells) => make("tr", "", {}, ...cells.map((cell) => make("td", cell)));
// Plotly would follow tags in a name.
const plotText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function sizeText(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

async function ask(path) {
  const response = await fetch(`api/${path}`);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const askJson = async (path) => (await ask(path)).json();

// All cameras change together, and steps that pass meanwhile are skipped.
async function showFrames() {
  if (state.loading || !state.length) return;
  state.loading = true;
  const { episode, step } = state;
  try {
    const images = [...byId("cameras").querySelectorAll("img")];
    const blobs = await Promise.all(images.map(async (_, n) => (await ask(`frame/${episode}/${step}/${n}`)).blob()));
    images.forEach((image, n) => {
      URL.revokeObjectURL(image.src);
      image.src = URL.createObjectURL(blobs[n]);
    });
    byId("cameras").dataset.shown = `${episode}/${step}`;
  } finally {
    state.loading = false;
  }
  if (episode !== state.episode || step !== state.step) showFrames();
}

function goTo(step) {
  const last = Math.max(0, state.length - 1);
  state.step = byId("step").value = Math.max(0, Math.min(last, step));
  const seconds = state.dataset.fps ? ` · ${(state.step / state.dataset.fps).toFixed(2)} s` : "";
  byId("position").value = `${state.step} / ${last}${seconds}`;
  const left = `calc(${MARGIN.l}px + (100% - ${MARGIN.l + MARGIN.r}px) * ${state.step / Math.max(1, last)})`;
  for (const cursor of document.querySelectorAll(".cursor")) cursor.style.left = left;
  showFrames();
}

function play(on) {
  clearInterval(state.timer);
  if (on && state.step >= state.length - 1) goTo(0);
  const tick = () => (state.step >= state.length - 1 ? play(false) : state.loading || goTo(state.step + 1));
  state.timer = on ? setInterval(tick, 1000 / (state.dataset.fps || 30)) : null;
  byId("play").textContent = on ? "Pause" : "Play";
}

async function drawPlot({ key, names, lines }, steps) {
  const graph = make("div", "", { className: "graph" });
  byId("plots").append(make("h3", key), make("div", "", { className: "plot" }, graph, make("div", "", { className: "cursor" })));
  const traces = lines.map((y, n) => ({ x: steps, y, name: plotText(names[n]), mode: "lines", line: { width: 1.3 } }));
  const layout = {
    height: 190,
    margin: { ...MARGIN, autoexpand: false },
    font: { size: 11 },
    showlegend: lines.length > 1 && lines.length <= MOST_LEGEND_ENTRIES,
    xaxis: { range: [0, Math.max(1, state.length - 1)], fixedrange: true },
    yaxis: { fixedrange: true, zeroline: false },
  };
  await Plotly.newPlot(graph, traces, layout, { displayModeBar: false, responsive: true });
  graph.on("plotly_click", (event) => goTo(event.points[0].x));
}

async function check(number) {
  const findings = await askJson(`checks/${number}`);
  const badge = byId(`episode-${number}`)?.querySelector(".badge");
  if (badge) badge.textContent = findings.length ? `⚠ ${findings.length}` : "";
  return findings;
}

async function showEpisode(number) {
  if (number < 0 || number >= state.dataset.episodes) return;
  play(false);
  Object.assign(state, { episode: number, length: 0 });
  byId("error").hidden = true;
  if (!byId(`episode-${number}`)) await listEpisodes();
  for (const button of byId("episodes").querySelectorAll("button")) button.ariaCurrent = button.id === `episode-${number}`;
  byId(`episode-${number}`)?.scrollIntoView({ block: "nearest" });
  const episode = await askJson(`episode/${number}`);
  if (number !== state.episode) return;
  state.length = episode.length;
  byId("step").max = episode.length - 1;
  byId("heading").textContent = `Episode ${number}${episode.task ? `: ${episode.task}` : ""}`;
  byId("metadata").replaceChildren(...Object.entries(episode.metadata).map(tableRow));
  byId("findings").replaceChildren(make("li", "Checking…"));
  document.querySelectorAll(".graph").forEach((graph) => Plotly.purge(graph));
  byId("plots").replaceChildren();
  for (const plot of episode.plots) drawPlot(plot, episode.steps);
  goTo(0);
  const findings = await check(number);
  if (number !== state.episode) return;
  const items = findings.map(([key, text, step]) => make("li", "", {}, make("button", `${key}: ${text}`, { onclick: () => goTo(step) })));
  byId("findings").replaceChildren(...(items.length ? items : [make("li", "No NaN, constant dimension, frozen or black camera, or gap in time.")]));
}

async function listEpisodes() {
  const listed = await askJson(`page/${state.pages++}`);
  for (const [number, length, task] of listed) {
    const parts = [make("span", "", { className: "badge" }), make("span", `${length} steps${task ? ` · ${task}` : ""}`, { className: "quiet" })];
    const button = make("button", `Episode ${number}`, { id: `episode-${number}`, onclick: () => showEpisode(number) }, ...parts);
    byId("episodes").append(make("li", "", {}, button));
  }
  byId("more").hidden = state.pages * state.dataset.pageSize >= state.dataset.episodes;
  (async () => { for (const [number] of listed) await check(number); })();
}

function onKey(event) {
  const far = event.shiftKey ? 10 : 1;
  const action = {
    ArrowLeft: () => goTo(state.step - far),
    ArrowRight: () => goTo(state.step + far),
    Home: () => goTo(0),
    End: () => goTo(state.length),
    ArrowUp: () => showEpisode(state.episode - 1),
    ArrowDown: () => showEpisode(state.episode + 1),
    " ": () => play(!state.timer),
  }[event.key];
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
}

async function start() {
  const dataset = (state.dataset = await askJson("dataset"));
  document.title = byId("title").textContent = dataset.title;
  const counts = [`${dataset.episodes.toLocaleString()} episodes`, `${dataset.steps.toLocaleString()} steps`];
  byId("summary").textContent = [dataset.format, ...counts, dataset.fps && `${dataset.fps} fps`].filter(Boolean).join(" · ");
  byId("keys").append(...dataset.keys.map(([key, row, storage, size]) => tableRow([key, row, storage, sizeText(size)])));
  const figure = (key) => make("figure", "", {}, make("img", "", { alt: key }), make("figcaption", key, { className: "quiet" }));
  byId("cameras").append(...dataset.cameras.map(figure));
  byId("step").oninput = (event) => goTo(Number(event.target.value));
  byId("play").onclick = () => play(!state.timer);
  byId("more").onclick = listEpisodes;
  document.addEventListener("keydown", onKey);
  await showEpisode(0);
}

addEventListener("unhandledrejection", (event) => Object.assign(byId("error"), { hidden: false, textContent: event.reason.message }));
start();
