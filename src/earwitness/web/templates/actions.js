// What the user can do: look, select and filter.

const HINT = "Click a sentence or an event to hear it. Drag to move; Ctrl and the wheel zoom.";
const phrases = phraseTable(data.words);
const summary = $("summary").textContent;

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
  if (!item) return;
  if (!isPointedAt) bringIntoView(item);
  if (item.isCaption) raiseLanes(new Set(item.shown.map((event) => event.lane)));
  const row = item.row ?? item.caption?.row;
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
  if (!item.lane) return;
  const top = state.lanes.indexOf(item.lane) * LANE_PIXELS;
  $("sounds").scrollTop = clamp($("sounds").scrollTop, top + LANE_PIXELS - $("sounds").clientHeight, top);
}

function showSelection() {
  const item = state.selected;
  document.querySelector(".told[aria-current]")?.removeAttribute("aria-current");
  (item?.row ?? item?.caption?.row)?.setAttribute("aria-current", "true");
  state.lit = new Set(item?.lane ? [item] : item && (item.shown ?? events.filter((each) => isWithin(each, item))));
  $("status").textContent = state.isMarking ? MARKING_HINT : item ? describe(item).join(" · ") : HINT;
  $("chips").replaceChildren(...(item?.isCaption ? item.shown.map(chipFor) : []));
  for (const id of ["confirm", "reject", "relabel"]) $(id).disabled = !item?.lane;
  redraw();
}

// Where the lanes do not all fit, those of a sentence come to the top.
function raiseLanes(wanted) {
  if ($("sounds").scrollHeight <= $("sounds").clientHeight) return;
  state.lanes = state.lanes.toSorted((one, other) => wanted.has(other) - wanted.has(one));
  $("sound-names").append(...state.lanes.map((lane) => lane.button));
  $("sounds").scrollTop = 0;
}

function chipFor(event) {
  const chip = element("button", { className: "chip", onclick: () => select(event) });
  chip.textContent = `${event.label} ${clock(event.start)}`;
  chip.style.setProperty("--hue", event.lane.hue);
  return chip;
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

const isCounted = (event) => !event.isRejected && !event.isGuess;
const labelsOf = (some) => [...new Set(some.map((event) => event.label))];

// The search and the least confidence hide events and their lanes; names that are pressed hide events.
function applyFilters() {
  const terms = termsIn($("find").value, phrases);
  const isNamed = ({ name }) =>
    terms.some((term) => phrases.get(term)?.has(name)) || wordsIn(name).join(" ") === terms.join(" ");
  const least = $("confidence").value / 100;
  const isSure = (event) => event.confirmed || event.confidence >= least;
  state.lanes = [...laneByLabel.values()].filter((lane) => (!terms.length || isNamed(lane)) && lane.events.some(isSure));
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
  $("least").textContent = least ? `≥ ${$("confidence").value}%` : "any";
  retell();
  if (state.selected?.isFiltered) (state.selected = null), audio.pause();
  showSelection();
  showProgress();
}

function buttonFor(lane) {
  const onclick = () => ((lane.isPicked = !lane.isPicked), applyFilters());
  const title = `Show only ${lane.name}`;
  const button = element("button", { title, onclick }, element("span", {}, lane.name), element("small"));
  button.style.setProperty("--hue", lane.hue);
  return button;
}

// The page cannot word a sentence. One whose events are hidden or corrected gives way to a list of the rest.
function retell() {
  const isShown = (event) => !event.isFiltered && isCounted(event);
  const isAsTold = (event) => isShown(event) && !event.isChanged;
  for (const item of story) {
    item.shown = item.restsOn.filter(isShown);
    const listed = item.restsOn.every(isAsTold) ? undefined : labelsOf(item.shown).join(", ");
    if (listed === item.listed) continue;
    Object.assign(item, { listed, isFiltered: listed === "" });
    item.row.hidden = item.isFiltered;
    item.row.querySelector("span").hidden = listed !== undefined;
    item.row.querySelector("i")?.remove();
    if (listed) item.row.append(element("i", {}, item.label ? `${item.label}: ${listed}` : listed));
  }
  for (const level of levels) level.items = level.all.filter((item) => !item.isFiltered);
  for (const part of document.querySelectorAll("#story details"))
    part.querySelector("summary small").textContent = part.querySelectorAll(".told:not([hidden])").length.toLocaleString("en");
  hideEmptyBatches();

  const [shown, all] = [events.filter(isShown), events.filter(isCounted)];
  const labels = labelsOf(shown);
  const isWhole = shown.length === timeline.events.length && shown.every((event) => !event.isChanged);
  const share = shown.length < all.length ? `${shown.length.toLocaleString("en")} of ` : "";
  $("totals").textContent = `${share}${counted(all.length, "event")} · ${counted(labels.length, "sound")}`;
  const list = labels.slice(0, 8).join(", ") + (labels.length > 8 ? ` and ${labels.length - 8} more` : "");
  const none = $("find").value ? "No sound matches. Type whole words." : "No event is left.";
  // It keeps its height, so that the timeline does not move while the slider is dragged.
  $("summary").style.minHeight = isWhole ? "" : `${$("summary").offsetHeight}px`;
  $("summary").textContent = isWhole ? summary : list ? `${share ? "Shown" : "As corrected"}: ${list}.` : none;
}
