// The plots, which share one range of steps. The server sends what is needed to draw that range.

import { askJson, byId, counted, make } from "./api.js";
import { goTo, on, state } from "./state.js";

const MARGIN = { l: 48, r: 130, t: 4, b: 22 };
const KEYS_AT_FIRST = 12;
const LINES_AT_FIRST = 16;
const plots = [];
let range = [0, 1];

// Plotly would follow tags in a name.
const plotText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const wholeRange = () => [0, Math.max(1, state.length - 1)];

function checkbox(text, checked, onchange) {
  const box = make("input", "", { type: "checkbox", checked, onchange: () => onchange(box) });
  return make("label", "", {}, box, text);
}

function placeCursors() {
  const share = (state.step - range[0]) / (range[1] - range[0]);
  for (const { cursor } of plots) {
    cursor.hidden = share < 0 || share > 1;
    cursor.style.left = `calc(${MARGIN.l}px + (100% - ${MARGIN.l + MARGIN.r}px) * ${share})`;
  }
}

function zoom(event) {
  if (event["xaxis.autorange"]) range = wholeRange();
  else if ("xaxis.range[0]" in event) range = [event["xaxis.range[0]"], event["xaxis.range[1]"]];
  else return;
  drawAll();
}

// Plotly reports clicks only on a line, and covers the plot while a button is down.
function seekOnClick(graph) {
  graph.addEventListener("pointerdown", (down) => {
    if (!down.target.closest(".nsewdrag")) return;
    const box = down.target.getBoundingClientRect();
    const step = Math.round(range[0] + ((down.clientX - box.left) / box.width) * (range[1] - range[0]));
    addEventListener("pointerup", (up) => Math.abs(up.clientX - down.clientX) < 4 && goTo(step), { once: true });
  });
}

async function draw(plot) {
  plot.section.hidden = !plot.isShown || !state.length;
  if (plot.section.hidden) return;
  const dimensions = [...plot.dimensions].sort((a, b) => a - b);
  plot.summary.textContent = `${dimensions.length} of ${counted(plot.names.length, "dimension")} shown`;
  const steps = `${Math.max(0, Math.floor(range[0]))}/${Math.max(0, Math.ceil(range[1])) + 1}`;
  const path = (plot.path = `plot/${state.episode}/${plot.number}/${steps}/${dimensions.join("/")}`);
  const lines = dimensions.length ? await askJson(path).catch((error) => error) : [];
  if (plot.path !== path) return;
  plot.fault.textContent = lines instanceof Error ? lines.message : "";
  const named = (line, n) => ({ ...line, name: plotText(plot.names[dimensions[n]]), mode: "lines", line: { width: 1.3 } });
  const layout = {
    height: 190,
    margin: { ...MARGIN, autoexpand: false },
    font: { size: 11 },
    showlegend: plot.names.length > 1,
    legend: { x: 1.01, y: 1, yanchor: "top" },
    xaxis: { range: [...range] },
    yaxis: { fixedrange: true, zeroline: false },
  };
  const isNew = !plot.graph.on;
  const settings = { displayModeBar: false, responsive: true, doubleClick: "autosize", showTips: false };
  await Plotly.react(plot.graph, lines instanceof Error ? [] : lines.map(named), layout, settings);
  if (isNew) plot.graph.on("plotly_relayout", zoom);
  plot.graph.dataset.shown = `${state.episode}/${steps}`;
}

function drawAll() {
  byId("plotted").textContent = `${plots.filter((plot) => plot.isShown).length} of ${counted(plots.length, "key")} plotted`;
  plots.forEach(draw);
  placeCursors();
}

function dimensionPicker(plot) {
  const choose = (number) => (box) => {
    if (box.checked && plot.dimensions.size < state.dataset.mostLines) plot.dimensions.add(number);
    else plot.dimensions.delete(number);
    const isRefused = box.checked && !plot.dimensions.has(number);
    box.checked = plot.dimensions.has(number);
    if (isRefused) plot.fault.textContent = `A plot has up to ${state.dataset.mostLines} lines.`;
    else draw(plot);
  };
  const choices = make("div", "", { className: "choices" });
  const fill = () => choices.replaceChildren(...plot.names.map((name, n) => checkbox(name, plot.dimensions.has(n), choose(n))));
  return make("details", "", { hidden: plot.names.length === 1, ontoggle: fill }, plot.summary, choices);
}

function addPlot({ key, names, isCounter }, number) {
  const plot = { number, names, isShown: number < KEYS_AT_FIRST && !isCounter, dimensions: new Set(names.slice(0, LINES_AT_FIRST).keys()) };
  Object.assign(plot, { summary: make("summary"), fault: make("p", "", { className: "quiet error" }) });
  Object.assign(plot, { graph: make("div", "", { className: "graph" }), cursor: make("div", "", { className: "cursor" }) });
  const frame = make("div", "", { className: "plot" }, plot.graph, plot.cursor);
  plot.section = make("div", "", { hidden: true }, make("h3", key), dimensionPicker(plot), plot.fault, frame);
  seekOnClick(plot.graph);
  plots.push(plot);
  byId("graphs").append(plot.section);
  const show = (box) => {
    plot.isShown = box.checked;
    drawAll();
  };
  byId("key-choices").append(checkbox(key, plot.isShown, show));
}

export function startPlots() {
  state.dataset.plots.forEach(addPlot);
  on("episode", () => {
    range = wholeRange();
    drawAll();
  });
  on("step", placeCursors);
}
