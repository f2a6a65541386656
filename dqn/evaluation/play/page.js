// Shows each view that the server publishes, and sends it the user's requests. It keeps no state
// of the game's, so a reload or a second tab shows the same game.

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4, 8];
const LEAST_SPAN = 0.05; // of their size, so that Q-values which hardly differ do not look far apart
const TRACE_STEPS = 200;
const GAME_KEYS = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→", Space: "Space" };
const SHORTCUTS = { p: "pause", n: "step", t: "human", r: "restart" };
const RUN_STATES = { running: "is training", finished: "has finished", failed: "has failed" };

const $ = (id) => document.getElementById(id);
const count = (number) =>
  number.toLocaleString("en", { [Math.abs(number) < 1 ? "maximumSignificantDigits" : "maximumFractionDigits"]: 3 });
const largest = (values) => Math.max(...values.map(Math.abs)) || 1;
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const held = new Set();
let view = null;
let sending = Promise.resolve();
let animation = 0;
let usesPointer = false;

function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// An env may pay in millionths or in millions, so the digits follow the `size` of the values.
function digits(value, size) {
  if (size < 0.01 || size >= 1e6) return value.toExponential(3);
  return value.toFixed(size < 0.1 ? 4 : Math.min(3, Math.max(0, 4 - Math.floor(Math.log10(size)))));
}

function write(node, text) {
  if (node.textContent !== text) node.textContent = text; // or the user could not select it
}

function send(request) {
  // One at a time, or a key's release could overtake its press.
  const body = JSON.stringify(request);
  sending = sending.then(() => fetch("request", { method: "POST", body })).catch(() => {});
}

function showScreens({ screens, step_seconds, paused }, isNewStep) {
  $("screen").hidden = !screens.length;
  if (!screens.length) return;
  cancelAnimationFrame(animation);
  const began = performance.now();
  const draw = () => {
    const share = isNewStep && !paused ? (performance.now() - began) / (1000 * step_seconds) : 1;
    const at = Math.min(screens.length - 1, Math.floor(share * screens.length));
    if ($("screen").src !== screens[at]) $("screen").src = screens[at];
    if (at < screens.length - 1) animation = requestAnimationFrame(draw);
  };
  draw();
}

function showActions({ actions, greedy, next }) {
  if (!$("actions").children.length) {
    const longest = Math.max(...actions.map(({ name }) => name.length));
    $("actions").style.setProperty("--name-width", `${1 + 0.62 * longest}rem`);
    actions.forEach(({ name, keys }, action) => {
      const row = element("button");
      row.append(element("span", "", name), element("kbd", "", keys));
      row.append(element("span", "bar"), element("span", "value"));
      row.onclick = () => send({ action });
      $("actions").append(row);
    });
  }
  const values = actions.map(({ q }) => q).filter((q) => q !== null);
  const best = Math.max(...values);
  const size = largest(values);
  const span = Math.max(best - Math.min(...values), LEAST_SPAN * size);
  actions.forEach(({ q, legal, ruled_out }, action) => {
    const row = $("actions").children[action];
    row.disabled = !legal;
    row.classList.toggle("greedy", action === greedy);
    row.classList.toggle("next", action === next);
    row.querySelector(".bar").style.width = q === null ? 0 : `${100 - (95 * (best - q)) / span}%`;
    const why = ruled_out ? "unlikely" : legal ? "not finite" : "illegal";
    write(row.querySelector(".value"), q !== null ? digits(q, size) : why);
  });
  const range = `${digits(best - span / 0.95, size)} to ${digits(best, size)}`;
  write($("scale"), values.length ? `The bars run from ${range}.` : "");
}

function showTrace({ trace }) {
  const canvas = $("trace");
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const values = trace.map(([q]) => q).filter((q) => q !== null);
  if (!values.length) return;
  const pen = canvas.getContext("2d");
  const high = Math.max(...values);
  const low = Math.min(...values, high - LEAST_SPAN * largest(values));
  const x = (at) => 66 + (at * (width - 74)) / (TRACE_STEPS - 1);
  const y = (q) => 9 + ((high - q) * (height - 32)) / (high - low);
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "11px system-ui", textBaseline: "middle", fillStyle: "#a1a1aa" });
  for (const q of [high, low]) pen.fillText(digits(q, largest(values)), 4, y(q));
  Object.assign(pen, { textAlign: "center", strokeStyle: "#e4e4e7", lineWidth: 1.5 });
  trace.forEach(([q, reward], at) => {
    if (q !== null) pen.lineTo(x(at), y(q));
    pen.fillStyle = reward > 0 ? "#56b4e9" : "#e8743b";
    if (reward) pen.fillText(reward > 0 ? "▲" : "▼", x(at), height - 8);
  });
  pen.stroke();
}

function showInput({ input: { pictures, text, stacked } }) {
  pictures.forEach(({ name, frames }, part) => {
    const row = $("frames").children[part] ?? $("frames").appendChild(element("div"));
    if (!row.children.length) row.append(element("small", "", name));
    frames.forEach((frame, at) => {
      const image = row.children[at + 1] ?? row.appendChild(element("img"));
      Object.assign(image, { src: frame, alt: `Input frame ${at + 1}` });
    });
  });
  $("order").hidden = !stacked;
  $("numbers").hidden = !text;
  write($("numbers"), text);
}

function player(steps, humanSteps) {
  if (!humanSteps) return "the agent";
  if (humanSteps === steps) return "you";
  return `the agent for ${count(steps - humanSteps)}, you for ${count(humanSteps)}`;
}

function showResults({ results }) {
  $("results").hidden = !results.length;
  const rows = results.map(({ episode, score, steps, policy_steps, human_steps }) => {
    const cells = [...[episode, score, steps, policy_steps].map(count), player(steps, human_steps)];
    const row = element("tr");
    row.append(...cells.map((text) => element("td", "", text)));
    return row;
  });
  $("results").tBodies[0].replaceChildren(...rows);
}

function describeMode({ ended, paused, human, next }) {
  if (ended) return "The episode has ended.";
  if (human && paused) return "Paused. Each key that you press takes one step.";
  if (human && next === null) return "You play. The game waits for a key.";
  if (human) return "You play, with the keys beside the actions.";
  return paused ? "Paused." : "The agent plays.";
}

function showRecording({ recording, human }) {
  $("recording").hidden = !recording;
  if (!recording) return;
  const { dataset, steps, episodes } = recording;
  const state = human ? `● Recording your play as ${dataset}.` : `The agent's play is not recorded in ${dataset}.`;
  $("recording").classList.toggle("on", human);
  write($("recording"), `${state} Steps: ${count(steps)}. Episodes saved: ${count(episodes)}.`);
}

function showGames({ pretrained }) {
  for (const id of ["actions", "frames"]) $(id).replaceChildren();
  $("pretrained").parentNode.hidden = !pretrained;
  $("follow").parentNode.hidden = !!pretrained;
  if (!pretrained) return;
  const title = (game) => game.replaceAll("_", " ").replace(/\b\w/g, (first) => first.toUpperCase());
  $("pretrained").replaceChildren(...pretrained.games.map((game) => new Option(title(game), game)));
  $("pretrained").value = pretrained.shown;
}

function showNotes(notes) {
  $("notes").hidden = !notes.length;
  write($("notes"), notes.join("\n"));
}

function show(before) {
  const run = view.run_state ? ` The run ${RUN_STATES[view.run_state] ?? "was interrupted"}.` : "";
  document.title = `${view.game} · dqn play`;
  for (const id of ["game", "source", "protocol"]) write($(id), view[id]);
  write($("policy"), `Weights of step ${count(view.policy_steps)}.${run}`);
  write($("episode"), count(view.episode));
  write($("steps"), count(view.step));
  write($("score"), count(view.score));
  write($("mode"), describeMode(view));
  write($("pause").firstChild, view.paused ? "Play" : "Pause");
  write($("human").firstChild, view.human ? "Hand back" : "Take over");
  if (view.follow !== before?.follow) $("follow").checked = view.follow;
  if (view.speed !== before?.speed) {
    const speeds = [...new Set([...SPEEDS, view.speed])].sort((a, b) => a - b);
    $("speed").replaceChildren(...speeds.map((speed) => new Option(`${speed}×`, speed)));
    $("speed").value = view.speed;
  }
  if (view.source !== before?.source) showGames(view);
  showScreens(view, view.step !== before?.step);
  showRecording(view);
  showActions(view);
  showTrace(view);
  showInput(view);
  if (view.results[0]?.episode !== before?.results[0]?.episode) showResults(view);
}

async function watch() {
  for (;;) {
    // A hidden tab gets no animation frames, so it stops asking, and the server stops playing.
    await new Promise(requestAnimationFrame);
    let newest;
    try {
      newest = await (await fetch(`view-after/${view?.version ?? 0}`)).json();
    } catch {
      document.body.classList.add("offline");
      showNotes(["There is no answer from dqn play. If you started it again, open its new address."]);
      await sleep(1000);
      continue;
    }
    document.body.classList.remove("offline");
    if (!newest) continue;
    const before = view;
    view = newest;
    showNotes(view.notes);
    if (view.version !== before?.version) show(before);
  }
}

function onKey(event) {
  const down = event.type === "keydown";
  if (!view || (down && (event.ctrlKey || event.metaKey || event.altKey))) return;
  const key = GAME_KEYS[event.code] ?? event.code.match(/^(?:Digit|Numpad)(\d)$/)?.[1];
  const button = SHORTCUTS[event.key.toLowerCase()];
  if (key && view.human) {
    event.preventDefault(); // or the page would scroll, and Space would press a button
    if (down === held.has(key)) return;
    held[down ? "add" : "delete"](key);
    send({ keys: [...held] });
  } else if (key === "Space" && event.target === document.body) {
    event.preventDefault();
  } else if (button && down && (!event.repeat || button === "step")) {
    $(button).click();
  }
}

// A control that was clicked gives up the focus, or Space would press it again. Tab keeps it.
function dropFocus({ type, target }) {
  const opensMenu = type === "click" && target.closest("label")?.querySelector("select");
  if (usesPointer && !opensMenu) document.activeElement?.blur();
}

function releaseKeys() {
  held.clear();
  send({ keys: [] });
}

$("pause").onclick = () => send({ paused: !view.paused });
$("step").onclick = () => send({ step: true });
$("restart").onclick = () => send({ restart: true });
$("human").onclick = () => {
  held.clear();
  send({ human: !view.human });
};
$("speed").onchange = (event) => send({ speed: Number(event.target.value) });
$("pretrained").onchange = (event) => send({ pretrained: event.target.value });
$("follow").onchange = (event) => send({ follow: event.target.checked });
$("screen").onload = ({ target }) => target.classList.toggle("small", target.naturalWidth <= 300);
addEventListener("pointerdown", () => (usesPointer = true));
addEventListener("keydown", () => (usesPointer = false));
addEventListener("click", dropFocus);
addEventListener("change", dropFocus);
addEventListener("keydown", onKey);
addEventListener("keyup", onKey);
addEventListener("blur", releaseKeys); // a key that is released in another window sends no event
releaseKeys();
watch();
