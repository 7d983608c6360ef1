// The cameras, and playing them in real time.

import { ask, askJson, byId, make } from "./api.js";
import { goTo, keepInAddress, on, state } from "./state.js";

let isLoading = false;
let timer = null;

async function frameOrError(path) {
  try {
    return await (await ask(path)).blob();
  } catch (error) {
    return error;
  }
}

function show(screen, result) {
  const [image, message] = screen.children;
  URL.revokeObjectURL(image.src);
  image.hidden = result instanceof Error;
  message.hidden = !image.hidden;
  if (image.hidden) message.textContent = result.message;
  else image.src = URL.createObjectURL(result);
}

// All cameras change together, and steps that pass meanwhile are skipped.
async function showFrames() {
  if (isLoading) return;
  isLoading = true;
  const { episode, step, about } = state;
  const screens = [...byId("cameras").querySelectorAll(".screen")];
  const absent = new Error("This episode has no step that can be read. The checks say why.");
  const results = await Promise.all(screens.map((_, n) => (about.length ? frameOrError(`frame/${episode}/${step}/${n}`) : absent)));
  screens.forEach((screen, n) => show(screen, results[n]));
  byId("cameras").dataset.shown = `${episode}/${step}`;
  isLoading = false;
  if (about !== state.about || step !== state.step) showFrames();
}

function showStep() {
  const seconds = state.dataset.fps ? ` · ${(state.step / state.dataset.fps).toFixed(2)} s` : "";
  byId("step").max = Math.max(0, state.length - 1);
  byId("step").value = state.step;
  byId("position").value = `${state.step} / ${byId("step").max}${seconds}`;
  showFrames();
}

// The clock decides the step, so a slow machine skips frames and does not slow down.
export function play(isOn = !timer) {
  if (timer) keepInAddress();
  clearInterval(timer);
  timer = null;
  byId("play").textContent = isOn ? "Pause" : "Play";
  if (!isOn) return;
  if (state.step >= state.length - 1) goTo(0);
  let [position, then] = [state.step, performance.now()];
  timer = setInterval(() => {
    const now = performance.now();
    if (Math.floor(position) !== state.step) position = state.step;
    position += ((now - then) / 1000) * (state.dataset.fps || 30) * Number(byId("speed").value);
    then = now;
    if (Math.floor(position) !== state.step) goTo(Math.floor(position), true);
    if (state.step >= state.length - 1) play(false);
  }, 15);
}

function depthScale({ scale, units, colours }) {
  const bar = make("i");
  bar.style.background = `linear-gradient(to right, ${colours.map((colour) => `rgb(${colour})`)})`;
  const [near, far] = scale.map((value) => `${Number(value.toPrecision(4))} ${units}`);
  return make("div", "", { className: "scale quiet" }, near, bar, far, "· black: not measured");
}

// The picture is centred in its element, with bars where the shapes differ.
function pixelUnder(event, { height, width }) {
  const box = event.target.getBoundingClientRect();
  const zoom = Math.min(box.width / width, box.height / height);
  const x = Math.floor((event.clientX - box.left - box.width / 2) / zoom + width / 2);
  const y = Math.floor((event.clientY - box.top - box.height / 2) / zoom + height / 2);
  return x >= 0 && x < width && y >= 0 && y < height ? [y, x] : null;
}

function figure(camera, number) {
  const value = make("output", "", { className: "pixel" });
  let [pixel, isAsking] = [null, false];
  async function showValue() {
    if (isAsking) return;
    const asked = pixel;
    isAsking = true;
    const text = asked && (await askJson(`pixel/${state.episode}/${state.step}/${number}/${asked.join("/")}`).catch(() => ""));
    isAsking = false;
    value.value = text ? ` · x ${asked[1]}, y ${asked[0]}: ${text} ${camera.depth?.units ?? ""}` : "";
    if (asked !== pixel) showValue();
  }
  const point = (place) => {
    pixel = place;
    showValue();
  };
  const image = make("img", "", { alt: camera.key, onmousemove: (event) => point(pixelUnder(event, camera)), onmouseleave: () => point(null) });
  const screen = make("div", "", { className: "screen" }, image, make("p", "", { hidden: true }));
  const caption = make("figcaption", camera.key, { className: "quiet" }, value);
  return make("figure", "", {}, screen, ...(camera.depth ? [depthScale(camera.depth)] : []), caption);
}

export function startPlayer() {
  byId("cameras").append(...state.dataset.cameras.map(figure));
  byId("step").oninput = (event) => goTo(Number(event.target.value), true);
  byId("step").onchange = keepInAddress;
  byId("play").onclick = () => play();
  on("leaving", () => play(false)); // Not when the episode arrives, since the user may have pressed Play by then.
  on("step", showStep);
}
