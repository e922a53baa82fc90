// What the user can do: look, select and filter.

const HINT = "Click a sentence or an event to hear it. Drag to move; Ctrl and the wheel zoom.";
const MOST_CHIPS = 30;
const phrases = phraseTable(data.words);

function show(start, span = state.span) {
  state.span = clamp(span, Math.min(1, whole.span), whole.span);
  state.start = clamp(start, whole.start, whole.end - state.span);
  redraw();
}

const isInView = (seconds) => state.start <= seconds && seconds <= state.start + state.span;

function zoom(factor, about = isInView(state.now) ? state.now : state.start + state.span / 2) {
  const span = clamp(state.span * factor, Math.min(1, whole.span), whole.span);
  show(about - ((about - state.start) * span) / state.span, span);
}

function zoomTo({ start, end }, leastSeconds = 1) {
  const span = Math.max((end - start) * 1.2, leastSeconds);
  show((start + end - span) / 2, span);
}

function keepInView() {
  if (!isInView(state.now)) show(state.now - state.span / 10);
}

// What was pointed at on the timeline stays where it is, under the pointer.
function select(item, { isPointedAt = false } = {}) {
  state.selected = item;
  showSelection();
  showAddress(item);
  if (!item) return;
  if (!isPointedAt) bringIntoView(item);
  if (item.isSentence) raiseLanes(new Set(item.shown.map((event) => event.lane)));
  const row = item.row ?? item.sentence?.row;
  if (row && (isPointedAt || item.lane ? isBeside($("story"), $("stage")) : true))
    row.scrollIntoView({ block: "nearest" });
  play(item);
}

// On a narrow screen the story lies under the timeline, and to scroll it is to scroll the page.
const isBeside = (one, other) => one.offsetLeft > other.offsetLeft;

function bringIntoView(item) {
  const heard = heardIn(item);
  const isTiny = state.span > 120 && heard.end - heard.start < state.span / 100;
  if (isTiny) zoomTo(heard, 60);
  else if (!isInView(heard.start) || !isInView(heard.end)) zoomTo(heard, state.span);
  if (item.lane) scrollToLane(item.lane);
}

function scrollToLane(lane) {
  const top = state.lanes.indexOf(lane) * LANE_PIXELS;
  $("sounds").scrollTop = clamp($("sounds").scrollTop, top + LANE_PIXELS - $("sounds").clientHeight, top);
}

function showSelection() {
  const item = state.selected;
  document.querySelector(".told[aria-current]")?.removeAttribute("aria-current");
  (item?.row ?? item?.sentence?.row)?.setAttribute("aria-current", "true");
  state.lit = new Set(item?.lane ? [item] : item && (item.shown ?? events.filter((each) => overlaps(each, item))));
  $("status").textContent = state.isMarking ? MARKING_HINT : item ? describe(item).join(" · ") : HINT;
  $("chips").replaceChildren(...(item?.isSentence ? item.shown.slice(0, MOST_CHIPS).map(chipFor) : []));
  for (const id of ["confirm", "reject", "relabel"]) $(id).disabled = !item?.lane;
  $("take-back").disabled = !(item?.lane && hasVerdict(item));
  redraw();
}

// Where the lanes do not all fit, those of a sentence come to the top.
function raiseLanes(wanted) {
  if ($("sounds").scrollHeight <= $("sounds").clientHeight) return;
  for (const lane of laneByLabel.values()) lane.raised = wanted.has(lane);
  state.lanes.sort((one, other) => other.raised - one.raised);
  $("sound-names").append(...state.lanes.map((lane) => lane.button));
  $("sounds").scrollTop = 0;
}

function chipFor(event) {
  const chip = element("button", { className: "chip", onclick: () => select(event) });
  chip.textContent = `${event.label} ${clockTime(event.start).slice(11) || clock(event.start)}`;
  chip.style.setProperty("--hue", event.lane.hue);
  return chip;
}

// A moment has an address: #t=START,END&label=LABEL selects that event, or else plays that stretch.
function showAddress(item) {
  const fields = addressed();
  for (const name of ["t", "label", "sounds"]) fields.delete(name);
  if (item) fields.set("t", `${item.start},${item.end}`);
  if (item?.lane) fields.set("label", item.label);
  try {
    history.replaceState(null, "", `#${String(fields).replace("%2C", ",")}`);
  } catch {} // browsers limit how often a page may do this
}

// The index links to #sounds=LABEL&sounds=LABEL, for the first event of any of them.
function openAddress() {
  const fields = addressed();
  const [start, end = start + NAMED_SECONDS] = (fields.get("t") ?? "none").split(",").map(Number);
  const isThere = (item) => Math.abs(item.start - start) < 0.01 && Math.abs(item.end - end) < 0.01;
  const label = fields.get("label");
  const item = fields.has("sounds")
    ? events.find((event) => isCounted(event) && fields.getAll("sounds").includes(event.label))
    : (events.find((event) => isThere(event) && event.label === label) ?? story.rows.find(isThere) ?? events.find(isThere));
  if (item?.lane && hasVerdict(item) && fields.has("review")) setReviewing(true);
  if (item || start < end) select(item ?? { start, end, text: "This moment" });
}

function step(items, direction) {
  const shown = items.filter((item) => !item.isFiltered);
  const at = shown.indexOf(state.selected);
  const from = state.selected?.start ?? state.now;
  const nearest =
    direction > 0 ? shown.find((item) => item.start >= from) : shown.findLast((item) => item.start < from);
  const next = at < 0 ? nearest : shown[at + direction];
  if (next) select(next);
}

const labelsOf = (some) => [...new Set(some.map((event) => event.label))];

// The search and the least confidence hide events and their lanes. Names that are pressed hide the other events.
function applyFilters() {
  const terms = termsIn($("find").value, phrases);
  const named = new Set(terms.flatMap((term) => labelsFor(term, phrases, [...laneByLabel.keys()])));
  const least = Number($("confidence").value);
  const isSure = (event) => event.confirmed || percentOf(event) >= least;
  state.lanes = [...laneByLabel.values()]
    .filter((lane) => (!terms.length || named.has(lane.name)) && (lane.isPicked || lane.events.some(isSure)))
    .sort((one, other) => other.raised - one.raised);
  const picked = state.lanes.filter((lane) => lane.isPicked);
  const wanted = new Set(picked.length ? picked : state.lanes);
  for (const event of events) event.isFiltered = !wanted.has(event.lane) || !isSure(event);
  for (const lane of state.lanes) {
    lane.items = lane.events.filter((event) => !event.isFiltered);
    lane.button ??= buttonFor(lane);
    lane.button.setAttribute("aria-pressed", Boolean(lane.isPicked));
    lane.button.lastChild.textContent = lane.items.filter((event) => !event.isRejected).length.toLocaleString("en");
  }
  const focused = document.activeElement;
  $("sound-names").replaceChildren(...state.lanes.map((lane) => lane.button));
  focused.focus({ preventScroll: true });
  $("least").textContent = least ? `≥ ${least}%` : "any";
  filterStory(terms.length && !named.size);
  if (state.selected?.isFiltered) (state.selected = null), audio.pause();
  showSelection();
  showProgress();
}

function buttonFor(lane) {
  const onclick = () => ((lane.isPicked = !lane.isPicked), applyFilters(), scrollToLane(lane));
  const title = `Show only ${lane.name}`;
  const button = element("button", { title, onclick }, element("span", {}, lane.name), element("small"));
  button.style.setProperty("--hue", lane.hue);
  return button;
}

// The page cannot word a sentence. One with a hidden or corrected event gives way to a list of the rest.
// A chapter or an activity is about all its sounds, so it goes when one of them is hidden.
function filterStory(isUnknown) {
  const isShown = (event) => !event.isFiltered && isCounted(event);
  const isAsWorded = (event) => isShown(event) && event.key === event.wordedAs;
  const typed = wordsIn($("find").value).join(" ");
  for (const item of story.rows) {
    item.shown = item.restsOn.filter(isShown);
    const rest = () => (item.isSentence ? labelsOf(item.shown).join(", ") : "");
    const isSpokenOff = item.words && typed && !holdsTerm(item.text, typed);
    const listed = isSpokenOff ? "" : item.restsOn.every(isAsWorded) ? undefined : rest();
    if (listed === item.listed) continue;
    Object.assign(item, { listed, isFiltered: listed === "" });
    item.row.hidden = item.isFiltered;
    item.row.querySelector("span").hidden = listed !== undefined;
    item.row.querySelector("i")?.remove();
    if (listed) item.row.append(element("i", {}, listed));
  }
  for (const level of story.levels) level.items = level.all.filter((item) => !item.isFiltered);
  for (const part of document.querySelectorAll("#story details")) {
    const count = part.querySelectorAll(".told:not([hidden])").length;
    part.querySelector("summary small").textContent = count.toLocaleString("en");
    part.hidden = !count;
  }
  hideEmptyBatches();

  const [shown, all] = [events.filter(isShown), events.filter(isCounted)];
  const labels = labelsOf(shown);
  const isWhole = shown.length === story.events && shown.every(isAsWorded) && !isUnknown;
  const share = shown.length < all.length ? `${shown.length.toLocaleString("en")} of ` : "";
  $("totals").textContent = `${share}${counted(all.length, "event")} · ${counted(labels.length, "sound")}`;
  const list = labels.slice(0, 8).join(", ") + (labels.length > 8 ? ` and ${labels.length - 8} more` : "");
  const none = isUnknown ? `No sound in this recording is called “${$("find").value.trim()}”.` : "No event is left.";
  // It keeps its height, so that the timeline does not move while the slider is dragged.
  $("summary").style.minHeight = isWhole ? "" : `${$("summary").offsetHeight}px`;
  $("summary").textContent = isWhole ? story.summary : list ? `${share ? "Shown" : "As corrected"}: ${list}.` : none;
}
