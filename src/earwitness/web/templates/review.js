// Reviewing. The work is a list of edits: the events follow from it, and undoing drops the last.

const MARKING_HINT = "Drag across the missed sound, on the spectrogram. Esc gives up.";
const SHORTEST_SECONDS = 0.02;
const MOST_CHOICES = 40;
const STORE = `earwitness review ${data.key}`;
const classes = new Map(Object.entries(data.classes));
const work = { edits: [], saved: "[]" }; // `saved` is the edits as they were when last saved

const isUnsaved = () => JSON.stringify(work.edits) !== work.saved;
const isOpen = (event) => !event.confirmed && !event.isRejected && !event.isFiltered;
const rounded = (seconds) => Math.round(seconds * 1000) / 1000;

// The event as the saved timeline will have it, given all the changes made to it.
function corrected(original, { label = original.label, start = original.start, end = original.end }) {
  const blank = { label, audioset_id: null, start, end, confidence: 1, level_dbfs: null, channels: [] };
  const event = { ...(original ?? blank), start, end, confirmed: true };
  if (label !== original?.label)
    Object.assign(event, { label, audioset_id: classes.get(label) ?? null, confidence: 1, description: "" });
  if (start !== original?.start || end !== original?.end) event.level_dbfs = null; // it was of another stretch
  return event;
}

function applyEdits() {
  const changes = new Map();
  for (const { id, ...change } of work.edits) {
    changes.set(id, { ...changes.get(id), ...change });
    everyEvent[id] ??= { id };
  }
  events.length = 0;
  for (const lane of laneByLabel.values()) lane.events = [];
  for (const event of everyEvent) {
    const [{ original }, change] = [event, changes.get(event.id)];
    event.isFiltered = true;
    if (!original && (!change || change.isRejected)) continue;
    event.saved = change && !change.isRejected ? corrected(original, change) : original;
    Object.assign(event, event.saved, { isRejected: Boolean(change?.isRejected) });
    event.isGuess = event.wasGuess && !event.confirmed;
    event.isChanged = Boolean(change) && (!original || event.wasGuess || identity(event) !== identity(original));
    events.push(event);
  }
  for (const event of events.sort(byStart)) (event.lane = laneOf(event.label)).events.push(event);
  applyFilters();
}

function reviewedTimeline() {
  const kept = events.filter(isCounted).map((event) => event.saved);
  const wrong = events.filter((event) => event.original && (event.isRejected || event.label !== event.original.label));
  const confirmed = new Set(kept.filter((event) => event.confirmed).map(identity));
  const rejected = [...timeline.rejected.filter((event) => !confirmed.has(identity(event))), ...wrong.map((event) => event.original)];
  return { ...timeline, events: kept, rejected: rejected.sort(byStart) };
}

function storeWork() {
  try {
    localStorage.setItem(STORE, JSON.stringify(work));
  } catch {
    $("no-storage").hidden = false;
  }
}

function loadWork() {
  try {
    Object.assign(work, JSON.parse(localStorage.getItem(STORE)));
  } catch {} // said when there is work to lose
  if (work.edits.length) setReviewing(true);
  applyEdits();
}

function edit(id, change) {
  work.edits.push({ id, isRejected: false, ...change });
  storeWork();
  applyEdits();
}

function undo() {
  const last = work.edits.pop();
  if (!last) return;
  storeWork();
  applyEdits();
  select(everyEvent[last.id].isFiltered ? null : everyEvent[last.id]);
}

// With no event selected, a key first brings one up to be heard.
function judge(change) {
  const event = state.selected;
  if (event?.lane) edit(event.id, change);
  moveOn(event);
}

function moveOn(from) {
  const open = events.filter(isOpen);
  const next = $("doubtful").checked
    ? open.toSorted((one, other) => one.confidence - other.confidence)[0]
    : (from && open.find((event) => byStart(from, event) <= 0)) || open[0];
  if (!next) audio.pause();
  select(next ?? null);
}

function showProgress() {
  const left = events.filter(isOpen).length;
  $("left").textContent = `${left.toLocaleString("en")} left${isUnsaved() ? " · not saved" : ""}`;
  $("undo").disabled = !work.edits.length;
}

function setReviewing(isOn) {
  state.isReviewing = isOn;
  $("review-bar").hidden = !isOn;
  $("review").setAttribute("aria-pressed", isOn);
  setMarking(false);
}

function setMarking(isOn) {
  Object.assign(state, { isMarking: isOn, draft: null });
  $("mark").setAttribute("aria-pressed", isOn);
  showSelection();
}

function moveEdge(event, edge, seconds) {
  const [least, most] =
    edge === "start" ? [whole.start, event.end - SHORTEST_SECONDS] : [event.start + SHORTEST_SECONDS, whole.end];
  return { start: event.start, end: event.end, [edge]: rounded(clamp(seconds, least, most)) };
}

function setEdges(event, { start, end }) {
  edit(event.id, { start, end });
  select(event.isFiltered ? null : event, { isPointedAt: true });
}

function relabel() {
  const event = state.selected;
  if (!event?.lane) return moveOn(event);
  askLabel(`What is heard at ${clock(event.start)}, if not “${event.label}”?`, (label) => judge({ label }));
}

function addEvent({ start, end }) {
  play({ start, end });
  askLabel(`What is heard from ${clock(start)} to ${clock(end)}?`, (label) => {
    const id = everyEvent.length;
    edit(id, { label, start: rounded(start), end: rounded(end) });
    select(everyEvent[id].isFiltered ? null : everyEvent[id], { isPointedAt: true });
  });
}

// The best first: the name itself, what the words name, and then names and words that begin so.
function choicesFor(typed) {
  const [text, used] = [wordsIn(typed).join(" "), [...laneByLabel.keys()]];
  const labels = [...new Set([...used, ...classes.keys()])];
  const names = new Map(labels.map((label) => [label, wordsIn(label).join(" ")]));
  const same = labels.filter((label) => (text ? names.get(label) === text : label === typed));
  const known = [
    ...same,
    ...(phrases.get(text) ?? []),
    ...labels.filter((label) => names.get(label).startsWith(text)),
    ...labels.filter((label) => names.get(label).includes(` ${text}`)),
    ...[...phrases].flatMap(([phrase, found]) => (phrase.startsWith(text) ? [...found] : [])),
  ];
  const choices = [...new Set(text || !typed ? known : same)].slice(0, MOST_CHOICES).map((label) => ({ label }));
  // Second, so that it is one key away and never below the fold.
  if (typed && !same.length) choices.splice(1, 0, { label: typed, isNew: true });
  return choices;
}

function askLabel(question, answer) {
  let at = 0;
  const options = () => [...$("choices").children];
  const point = (index) => {
    at = clamp(index, 0, options().length - 1);
    options().forEach((option, place) => option.setAttribute("aria-selected", place === at));
    options()[at]?.scrollIntoView({ block: "nearest" });
  };
  $("label").oninput = () => {
    const choices = choicesFor($("label").value.trim().replace(/\s+/g, " ")).map(({ label, isNew }) => {
      const onclick = () => ($("labels").close(), answer(label));
      return element("button", { role: "option", onclick }, label, element("small", {}, isNew ? "a new name" : ""));
    });
    $("choices").replaceChildren(...choices);
    point(0);
  };
  $("label").onkeydown = (key) => {
    const action = {
      ArrowDown: () => point(at + 1),
      ArrowUp: () => point(at - 1),
      Enter: () => options()[at]?.click(),
      Escape: () => $("labels").close(),
    }[key.key];
    if (action && !key.isComposing) key.preventDefault(), action();
  };
  $("question").textContent = question;
  $("label").value = "";
  $("labels").showModal();
  $("label").oninput();
}

function save() {
  const file = new Blob([`${JSON.stringify(reviewedTimeline(), null, 2)}\n`], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: data.savedAs }).click();
  work.saved = JSON.stringify(work.edits);
  storeWork();
  showProgress();
  $("saved").showModal();
}

function startReview() {
  addEventListener("beforeunload", (leaving) => isUnsaved() && leaving.preventDefault());
  addEventListener("storage", ({ key }) => key === STORE && loadWork()); // the same page in another tab
  $("labels").onclose = () => state.draft && setMarking(false);
  $("review").onclick = () => {
    setReviewing(!state.isReviewing);
    if (state.isReviewing && !state.selected?.lane) moveOn(state.selected);
  };
  $("doubtful").onchange = () => moveOn(null);
  for (const button of $("review-bar").querySelectorAll("button")) button.onclick = REVIEW_KEYS[button.dataset.key];
  loadWork();
}

const edgeAtPlayhead = (edge) => () =>
  state.selected?.lane && setEdges(state.selected, moveEdge(state.selected, edge, state.now));

const REVIEW_KEYS = {
  c: () => judge({}),
  x: () => judge({ isRejected: true }),
  l: relabel,
  m: () => setMarking(!state.isMarking),
  "[": edgeAtPlayhead("start"),
  "]": edgeAtPlayhead("end"),
  d: () => $("doubtful").click(),
  u: undo,
  s: save,
};
