// Canvases are no larger than the screen and draw only what is in view, so length costs nothing.

const TICK_SECONDS = [
  0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400,
];
const FONT = "12px Inter, system-ui, sans-serif";
const theme = {};
let frameRequested = false;

const xOf = (seconds, width) => ((seconds - state.start) / state.span) * width;

function readTheme() {
  const probe = document.body.appendChild(element("span"));
  for (const name of ["ink", "faint", "line", "bar", "accent", "lit", "card"]) {
    probe.style.color = `var(--${name})`;
    theme[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  redraw();
}

function redraw() {
  if (frameRequested) return;
  frameRequested = true;
  requestAnimationFrame(() => {
    frameRequested = false;
    paint($("ruler"), paintRuler);
    paint($("spectrogram"), paintSpectrogram);
    paint($("levels"), (pen, width, height) => paintLanes(pen, width, height, story.levels, 0));
    paint($("lanes"), (pen, width, height) =>
      paintLanes(pen, width, height, state.lanes, $("sounds").scrollTop),
    );
    paint($("map"), paintMap);
    placePlayhead();
  });
}

function paint(canvas, painter) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const size = [width, height].map((pixels) => Math.round(pixels * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: FONT, textBaseline: "middle" });
  if (width && height) painter(pen, width, height);
}

function placePlayhead() {
  const width = $("ruler").clientWidth;
  const x = xOf(state.now, width);
  $("playhead").hidden = x < 0 || x > width;
  $("playhead").style.translate = `${x}px`;
  const readings = [clockTime(state.now), `${clock(state.now)} / ${clock(timeline.duration, 0)}`].filter(Boolean);
  [$("now").textContent, $("clock").textContent = ""] = readings;
}

function* ticks(width) {
  const least = (state.span / width) * 84;
  const step = TICK_SECONDS.find((seconds) => seconds >= least) ?? least;
  const byClock = data.clocks.length && step >= 1;
  const origin = byClock ? onTheClock(state.start) : state.start;
  for (let at = state.start + Math.ceil(origin / step) * step - origin; at < state.start + state.span; at += step) {
    const reading = byClock ? clockTime(at).slice(11, step < 60 ? 19 : 16) : clock(at, step < 1 ? 1 : 0);
    yield [Math.round(xOf(at, width)), reading];
  }
}

function paintRuler(pen, width, height) {
  pen.fillStyle = theme.faint;
  for (const [x, reading] of ticks(width)) {
    pen.fillRect(x, height - 7, 1, 7);
    if (x + 4 + pen.measureText(reading).width < width) pen.fillText(reading, x + 4, height / 2);
  }
}

function paintTiles(pen, tiles, start, span, width, height) {
  for (const tile of tiles) {
    const [from, to] = [Math.max(tile.start, start), Math.min(tile.end, start + span)];
    if (to <= from) continue;
    const perSecond = tile.image.width / (tile.end - tile.start);
    const [left, right] = [from, to].map((seconds) => Math.round(((seconds - start) / span) * width));
    const cut = [(from - tile.start) * perSecond, 0, (to - from) * perSecond, tile.image.height];
    pen.drawImage(tile.image, ...cut, left, 0, right - left, height);
  }
}

const highlighted = () => state.draft ?? (state.selected && !state.isMarking && heardIn(state.selected));

function paintSpectrogram(pen, width, height) {
  paintTiles(pen, tilesFor(state.start, state.span), state.start, state.span, width, height);
  if (!highlighted()) return;
  const [left, right] = extent(highlighted(), width);
  pen.fillStyle = "#0c0c1c80";
  pen.fillRect(-8, 0, left + 8, height);
  pen.fillRect(right, 0, width + 8, height);
  if (!state.isReviewing || !(state.draft || state.selected.lane)) return;
  pen.fillStyle = "#fff";
  for (const x of [left, right]) {
    pen.fillRect(x - 0.5, 0, 1, height);
    pen.roundRect(x - 3, height / 2 - 14, 6, 28, 3);
  }
  pen.fill();
}

function paintLanes(pen, width, height, lanes, scrolled) {
  pen.fillStyle = theme.line;
  for (const [x] of ticks(width)) pen.fillRect(x, 0, 1, height);
  if (highlighted()) {
    const [left, right] = extent(highlighted(), width);
    pen.fillStyle = theme.lit;
    pen.fillRect(left, 0, right - left, height);
  }
  lanes.forEach((lane, index) => {
    const top = index * LANE_PIXELS - scrolled;
    if (top > -LANE_PIXELS && top < height) paintLane(pen, width, top + 3, LANE_PIXELS - 6, lane);
  });
}

const extent = (item, width) =>
  [item.start, item.end].map((seconds) => clamp(xOf(seconds, width), -8, width + 8));

// What is too short to draw as a bar adds to a histogram of how much of each column it fills.
function paintLane(pen, width, top, height, lane) {
  const isSound = lane.hue !== undefined;
  const colour = isSound ? `oklch(${isDark() ? 0.76 : 0.78} 0.125 ${lane.hue})` : theme.bar;
  const shown = lane.items.filter(
    (item) => item.end >= state.start && item.start <= state.start + state.span,
  );
  const filled = new Float32Array(Math.ceil(width / 3));
  for (const item of shown) {
    const pixels = ((item.end - item.start) / state.span) * width;
    if (pixels >= 3 || shown.length < 150 || item === state.selected || item.isRejected)
      paintBar(pen, width, top, height, item, colour);
    else filled[Math.floor(xOf((item.start + item.end) / 2, width) / 3)] += (pixels + 0.001) / 3;
  }
  pen.globalAlpha = isSound ? 1 : 0.3;
  pen.fillStyle = isSound ? colour : theme.faint;
  filled.forEach((share, column) => {
    const tall = clamp(Math.sqrt(share) * height, 2, height);
    if (share) pen.fillRect(column * 3, top + height - tall, 3, tall);
  });
  pen.globalAlpha = 1;
}

function paintBar(pen, width, top, height, item, colour) {
  const [left, right] = extent(item, width);
  const isLit = item === state.selected || state.lit.has(item);
  pen.globalAlpha = state.selected && item.lane && !isLit ? 0.4 : 1;
  pen.beginPath();
  pen.roundRect(left + 0.5, top, Math.max(right - left - 1, 2), height, 5);
  pen.fillStyle = colour;
  const isHollow = item.isGuess || item.isRejected;
  if (!isHollow) pen.fill();
  if (isHollow || !item.lane || (isLit && right - left > 6)) {
    pen.setLineDash(isHollow ? [4, 3] : []);
    pen.lineWidth = isLit ? 1.5 : 1;
    pen.strokeStyle = isLit ? (item.lane ? theme.ink : theme.accent) : isHollow ? colour : theme.card;
    pen.stroke();
  }
  const verdict = item.isRejected ? "✕" : item.confirmed && "✓";
  const from = Math.max(left, 0) + (verdict ? 3 : 7);
  const room = Math.min(right, width) - from - (verdict ? 0 : 4);
  if (room < (verdict ? 7 : 24)) return;
  pen.fillStyle = item.lane && !isHollow ? "#15161c" : theme.ink;
  const words = item.lane
    ? verdict || (percentOf(item) === null ? "" : `${percentOf(item)}%`)
    : shortened(pen, item.label ?? item.listed ?? item.text, room);
  pen.fillText(words, from, top + height / 2 + 0.5, room);
}

function shortened(pen, text, room) {
  const share = room / pen.measureText(text).width;
  return share >= 1 ? text : `${text.slice(0, Math.floor(text.length * share) - 2).trimEnd()}…`;
}

function paintMap(pen, width, height) {
  const place = (seconds) => ((seconds - whole.start) / whole.span) * width;
  if (pictures.overview.length) paintTiles(pen, pictures.overview, whole.start, whole.span, width, height);
  else {
    pen.fillStyle = theme.faint;
    for (const x of new Set(events.map((event) => Math.floor(place(event.start)))))
      pen.fillRect(x, 8, 1, height - 16);
  }
  const left = Math.min(place(state.start), width - 4);
  const wide = Math.max((state.span / whole.span) * width, 4);
  Object.assign(pen, { globalAlpha: 0.6, fillStyle: theme.card });
  pen.fillRect(0, 0, left, height);
  pen.fillRect(left + wide, 0, width, height);
  Object.assign(pen, { globalAlpha: 1, lineWidth: 2, strokeStyle: theme.accent });
  pen.roundRect(left + 1, 1, wide - 2, height - 2, 5);
  pen.stroke();
}
