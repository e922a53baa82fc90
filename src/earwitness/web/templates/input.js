// The wiring of mouse, touch and keys to the actions.

const moveBy = (share) => () => (seek(state.now + state.span * share), keepInView());
const KEYS = {
  " ": togglePlay,
  n: () => step(story.sentences, 1),
  p: () => step(story.sentences, -1),
  ".": () => step(events, 1),
  ",": () => step(events, -1),
  r: () => state.selected && play(state.selected),
  z: () => state.selected && zoomTo(state.selected),
  arrowleft: moveBy(-0.1),
  arrowright: moveBy(0.1),
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
  0: () => show(whole.start, whole.span),
  v: toggleReview,
  "/": () => $("find").focus(),
  "?": () => $("keys").showModal(),
  escape: () => (state.isMarking ? setMarking(false) : select(null)),
};

function secondsAt(pointer) {
  const box = $("ruler").getBoundingClientRect();
  return state.start + ((pointer.clientX - box.left) / box.width) * state.span;
}

// How far off a pointer may be, in seconds. A finger is wider than an arrow.
const reachOf = (pointer) => ((pointer.pointerType === "touch" ? 14 : 5) * state.span) / $("ruler").clientWidth;

function laneAt(pointer) {
  const [lanes, scrolled] = { levels: [story.levels, 0], lanes: [state.lanes, $("sounds").scrollTop] }[
    pointer.target.id
  ] ?? [[], 0];
  return lanes[Math.floor((pointer.offsetY + scrolled) / LANE_PIXELS)];
}

// The item under the pointer, or the nearest within reach: an event can be very short.
function itemAt(pointer) {
  const seconds = secondsAt(pointer);
  let [found, reach] = [null, reachOf(pointer)];
  for (const item of laneAt(pointer)?.items ?? []) {
    const distance = Math.max(item.start - seconds, seconds - item.end, 0);
    if (distance <= reach) [found, reach] = [item, distance];
  }
  return found;
}

// While reviewing: the edge of an event in its lane, or of the selected event on the spectrogram.
function edgeAt(pointer) {
  const event = pointer.target.id === "spectrogram" ? state.selected : itemAt(pointer);
  if (!state.isReviewing || !event?.lane) return null;
  const [seconds, reach] = [secondsAt(pointer), reachOf(pointer)];
  const edge = seconds < (event.start + event.end) / 2 ? "start" : "end";
  const isMeant = event === state.selected || (pointer.pointerType === "mouse" && event.end - event.start > 3 * reach);
  return isMeant && Math.abs(event[edge] - seconds) <= reach ? { event, edge } : null;
}

function hover(pointer) {
  const item = itemAt(pointer);
  pointer.target.style.cursor = state.isMarking ? "crosshair" : edgeAt(pointer) ? "ew-resize" : item ? "pointer" : "";
  $("tip").hidden = !item;
  if (!item) return;
  $("tip").textContent = describe(item).join("\n");
  $("tip").style.left = `${clamp(pointer.clientX - 20, 0, innerWidth - 310)}px`;
  $("tip").style.top = `${pointer.clientY + 18}px`;
}

function drag(press, pointer) {
  const seconds = clamp(secondsAt(pointer), whole.start, whole.end);
  if (state.isMarking) state.draft = { start: Math.min(press.seconds, seconds), end: Math.max(press.seconds, seconds) };
  else if (press.edge) state.draft = moveEdge(press.event, press.edge, seconds);
  else show(press.start - ((pointer.clientX - press.x) / $("ruler").clientWidth) * state.span);
  redraw();
}

function drop(press) {
  const { draft } = state;
  if (draft && state.isMarking && draft.end - draft.start >= SHORTEST_SECONDS) return addEvent(draft);
  state.draft = null;
  if (draft && !state.isMarking) setEdges(press.event, draft);
  redraw();
}

function wireCanvas(canvas) {
  let press = {};
  canvas.onpointerdown = (pointer) => {
    if (pointer.button) return;
    const seconds = clamp(secondsAt(pointer), whole.start, whole.end);
    press = { x: pointer.clientX, start: state.start, seconds, item: itemAt(pointer), isDown: true, ...edgeAt(pointer) };
    canvas.setPointerCapture(pointer.pointerId);
  };
  canvas.onpointermove = (pointer) => {
    if (!press.isDown) return hover(pointer);
    press.isDrag ||= Math.abs(pointer.clientX - press.x) > (pointer.pointerType === "touch" ? 10 : 4);
    if (press.isDrag) drag(press, pointer);
  };
  canvas.onpointerup = () => press.isDown && press.isDrag && drop(press);
  canvas.onpointercancel = () => ((state.draft = null), redraw());
  // On the click, not before it: whatever moved would otherwise receive the click that follows a tap.
  canvas.onclick = () => {
    if (press.isDrag || state.isMarking) return;
    const keepsSelection = state.isReviewing && !press.item && state.selected?.lane; // for [ and ]
    if (!keepsSelection) select(press.item, { isPointedAt: true });
    if (!press.item) seek(press.seconds);
    $("tip").hidden = true;
  };
  canvas.ondblclick = () => press.item && zoomTo(press.item, Math.min(state.span, 10));
  canvas.onlostpointercapture = () => (press.isDown = false);
  canvas.onpointerleave = () => ($("tip").hidden = true);
  canvas.addEventListener("wheel", turnWheel, { passive: false });
}

function turnWheel(wheel) {
  const sideways = wheel.shiftKey
    ? wheel.deltaX || wheel.deltaY
    : Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY) && wheel.deltaX;
  if (wheel.ctrlKey || wheel.metaKey) zoom(Math.exp(clamp(wheel.deltaY, -40, 40) / 100), secondsAt(wheel));
  else if (sideways) show(state.start + (sideways / wheel.target.clientWidth) * state.span);
  else return;
  wheel.preventDefault();
}

function pressKey(key) {
  const field = key.target.closest("input, summary, dialog");
  if (field === $("find") && ["Escape", "Enter"].includes(key.key)) field.blur();
  if (field?.matches("#find, #question-box") || document.querySelector("dialog[open]")) return;
  if (field?.matches("input, summary") && /^( |Arrow.*)$/.test(key.key)) return;
  let name = key.key.toLowerCase();
  const isTyped = /^[[\]]$/.test(name) && key.altKey; // as on many keyboards
  if (!isTyped && (key.ctrlKey || key.metaKey || key.altKey))
    name = state.isReviewing && !key.shiftKey && !key.altKey && { z: "u", s: "s" }[name];
  const action = KEYS[name] ?? (state.isReviewing && REVIEW_KEYS[name]);
  if (!action) return;
  key.preventDefault();
  // A key that is held down must not judge events that nobody has heard.
  if (key.type !== "keydown" || (key.repeat && REVIEW_KEYS[name])) return;
  action();
}

for (const [name, share] of Object.entries(data.spectrogram?.ticks ?? {}))
  $("frequencies").append(element("span", { style: `bottom: ${share * 100}%` }, name));
for (const id of ["ruler", "spectrogram", "levels", "lanes"]) wireCanvas($(id));

$("map").onpointerdown = (pointer) => (
  $("map").setPointerCapture(pointer.pointerId),
  $("map").onpointermove(pointer)
);
$("map").onpointermove = ({ buttons, offsetX }) =>
  buttons && show(whole.start + (offsetX / $("map").clientWidth) * whole.span - state.span / 2);
$("play").onclick = togglePlay;
$("zoom-in").onclick = KEYS["+"];
$("zoom-out").onclick = KEYS["-"];
$("zoom-all").onclick = KEYS[0];
$("show-keys").onclick = KEYS["?"];
$("sounds").onscroll = redraw;
$("theme").addEventListener("click", readTheme);
systemIsDark.onchange = readTheme;
// Firefox presses a focused button when Space comes up, so that is held back too.
document.onkeydown = document.onkeyup = pressKey;

const resizing = new ResizeObserver(() => {
  $("lanes").style.height = `${Math.min($("sounds").clientHeight, $("sound-names").clientHeight)}px`;
  document.documentElement.style.setProperty("--stage", `${$("stage").offsetHeight}px`);
  if (state.selected?.lane) scrollToLane(state.selected.lane);
  redraw();
});
for (const id of ["stage", "tracks", "sounds", "sound-names"]) resizing.observe($(id));
readTheme();
orderLanes();
applyEdits();
readStory(timeline);
startPlayer();
startReview();
onFilter([$("find"), $("confidence")], applyFilters);
startSource();
openAddress();
addEventListener("hashchange", openAddress);
