// Reviewing. An event's state is how it stands in the timeline: `saved` is its entry in `events`, or null, and
// `isWrong` says whether its original is in `rejected`. An edit gives one event a new state; undo drops the last.

const MARKING_HINT = "Drag across the missed sound, on the spectrogram. Esc gives up.";
const SHORTEST_SECONDS = 0.02;
const MOST_CHOICES = 40;
const classes = new Map(Object.entries(data.classes));
const edits = [];

const hasVerdict = (event) => event.confirmed || event.isRejected;
const isOpen = (event) => !hasVerdict(event) && !event.isFiltered;
const rounded = (seconds) => Math.round(seconds * 1000) / 1000;

// The timeline's two lists, for events in these states.
function listsOf(states) {
  const rejected = states.flatMap(({ isWrong, original }) => (isWrong ? [original] : []));
  return { events: states.flatMap(({ saved }) => saved ?? []), rejected: rejected.sort(byStart) };
}

// The state of an event that is confirmed, with any change to its label or its edges.
function confirmed({ original, saved: before }, changes = {}) {
  const { label, start, end } = { ...(before ?? original), ...changes };
  const blank = { label, audioset_id: null, start, end, confidence: 1, level_dbfs: null, channels: [] };
  const saved = { ...(original ?? blank), start, end, confirmed: true };
  const isRelabelled = label !== original?.label;
  if (isRelabelled) Object.assign(saved, { label, audioset_id: classes.get(label) ?? null, confidence: 1, description: "" });
  if (start !== original?.start || end !== original?.end) saved.level_dbfs = null; // it was of another stretch
  return { saved, isWrong: isRelabelled && Boolean(original) };
}

const rejected = ({ original }) => ({ saved: null, isWrong: Boolean(original) });
const unreviewed = ({ original, wasGuess }) => ({ saved: wasGuess || !original ? null : { ...original, confirmed: false }, isWrong: false });

function applyEdits() {
  const latest = new Map(edits.map((each) => [each.id, each]));
  for (const id of latest.keys())
    if (!everyEvent.has(id)) everyEvent.set(id, { id, original: null, given: { saved: null, isWrong: false } });
  events.length = 0;
  for (const lane of laneByLabel.values()) lane.events = [];
  for (const event of everyEvent.values()) {
    const { saved, isWrong } = latest.get(event.id) ?? event.given;
    if (saved !== event.saved || isWrong !== event.isWrong) {
      Object.assign(event, saved ?? event.original, { saved, isWrong, confirmed: Boolean(saved?.confirmed) });
      Object.assign(event, { isRejected: isWrong && !saved, isGuess: !isWrong && !saved, key: identity(event) });
    }
    event.isFiltered = true;
    if (saved || event.original) events.push(event);
  }
  for (const event of events.sort(byStart)) (event.lane = laneOf(event.label)).events.push(event);
}

// Makes a change to `edits` that concerns one event, and has it kept.
function changing(id, change) {
  const listed = () => listsOf(everyEvent.has(id) ? [everyEvent.get(id)] : []);
  const before = listed();
  change();
  applyEdits();
  keepWork({ before, after: listed() });
  applyFilters();
  const event = everyEvent.get(id);
  return event.isFiltered ? null : event;
}

const edit = (id, newState) => changing(id, () => edits.push({ id, ...newState }));

function undo() {
  if (edits.length) select(changing(edits.at(-1).id, () => edits.pop()));
}

function takeBack() {
  const event = state.selected;
  if (event?.lane && hasVerdict(event)) select(edit(event.id, unreviewed(event)));
}

// With no event selected, a key first brings one up to be heard.
function judge(verdict) {
  const event = state.selected;
  if (event?.lane) edit(event.id, verdict(event));
  moveOn(event);
}

function moveOn(from) {
  const open = events.filter(isOpen);
  const next = $("doubtful").checked
    ? open.toSorted((one, other) => percentOf(one) - percentOf(other))[0]
    : (from && open.find((event) => byStart(from, event) <= 0)) || open[0];
  if (!next) audio.pause();
  select(next ?? null);
}

function showProgress() {
  const left = events.filter(isOpen).length;
  $("left").textContent = `${left.toLocaleString("en")} left${savingNote()}`;
  $("undo").disabled = !edits.length;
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
  select(edit(event.id, confirmed(event, { start, end })), { isPointedAt: true });
}

function relabel() {
  const event = state.selected;
  if (!event?.lane) return moveOn(event);
  const question = `What is heard at ${clockTime(event.start).slice(11) || clock(event.start)}, if not “${event.label}”?`;
  askLabel(question, (label) => judge(() => confirmed(event, { label })));
}

function addEvent({ start, end }) {
  play({ start, end });
  askLabel(`What is heard from ${clock(start)} to ${clock(end)}?`, (label) => {
    const marked = confirmed({}, { label, start: rounded(start), end: rounded(end) });
    select(edit(`marked ${Math.random()}`, marked), { isPointedAt: true });
  });
}

// What was typed comes first, so that Enter never picks another label. Then come the classes that it may mean.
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
  return typed && !same.length ? [{ label: typed, isNew: true }, ...choices] : choices;
}

function askLabel(question, answer) {
  let at = 0;
  const options = () => [...$("choices").children];
  const point = (index) => {
    at = clamp(index, -1, options().length - 1);
    options().forEach((option, place) => option.setAttribute("aria-selected", place === at));
    options()[at]?.scrollIntoView({ block: "nearest" });
  };
  $("label").oninput = () => {
    const choices = choicesFor($("label").value.trim().replace(/\s+/g, " ")).map(({ label, isNew }) => {
      const onclick = () => ($("labels").close(), answer(label));
      return element("button", { role: "option", onclick }, label, element("small", {}, isNew ? "a new name" : ""));
    });
    $("choices").replaceChildren(...choices);
    point($("label").value.trim() ? 0 : -1);
  };
  $("label").onkeydown = (key) => {
    const action = {
      ArrowDown: () => point(at + 1),
      ArrowUp: () => point(at - 1),
      Enter: () => options()[at]?.click(),
      Escape: () => $("labels").close(),
    }[key.key];
    if (!action || key.isComposing) return;
    key.preventDefault();
    key.stopPropagation(); // the page has its own use for Esc
    action();
  };
  $("question").textContent = question;
  $("label").value = "";
  $("labels").showModal();
  $("label").oninput();
}

function toggleReview() {
  setReviewing(!state.isReviewing);
  if (state.isReviewing && !state.selected?.lane) moveOn(state.selected);
}

function startReview() {
  addEventListener("beforeunload", (leaving) => isUnsaved() && leaving.preventDefault());
  $("labels").onclose = () => state.draft && setMarking(false);
  $("review").onclick = toggleReview;
  $("doubtful").onchange = () => moveOn(null);
  for (const button of $("review-bar").querySelectorAll("[data-key]")) button.onclick = REVIEW_KEYS[button.dataset.key];
}

// After an event has played, the playhead is at its end, which is no place for its start.
function edgeAtPlayhead(edge) {
  const event = state.selected;
  if (!event?.lane) return;
  const seconds = edge === "start" ? event.end - state.now : state.now - event.start;
  if (seconds >= SHORTEST_SECONDS) return setEdges(event, moveEdge(event, edge, state.now));
  $("status").textContent = `First click on the spectrogram where the sound should ${edge}.`;
}

const REVIEW_KEYS = {
  c: () => judge(confirmed),
  x: () => judge(rejected),
  l: relabel,
  t: takeBack,
  m: () => setMarking(!state.isMarking),
  "[": () => edgeAtPlayhead("start"),
  "]": () => edgeAtPlayhead("end"),
  d: () => $("doubtful").click(),
  u: undo,
};
