// The timeline as the page holds it, and what the user has chosen of it.

const LANE_PIXELS = 28; // the height of a name in report.css
const UNIDENTIFIED = "unidentified sound";
const data = JSON.parse($("data").textContent);
const { timeline } = data; // as the page was opened; never changed
const byStart = (one, other) => one.start - other.start || one.end - other.end;
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const identity = ({ label, start, end }) => JSON.stringify([label, start, end]);
const overlaps = (one, other) => one.start < other.end && other.start < one.end;
// As it is shown, so that the slider agrees with it. An unidentified sound has none.
const percentOf = (event) => (event.label === UNIDENTIFIED ? null : Math.round(event.confidence * 100));

// Every event that there has been, by its id. `original` is what was detected, and null for a marked sound.
// `given` is its state when the page was opened: see review.js.
const everyEvent = new Map();
const events = []; // those that there are now, rejected ones too, by their starts

function collectEvents() {
  const add = (original, saved, isWrong, wasGuess = false) =>
    everyEvent.set(everyEvent.size, { id: everyEvent.size, original, wasGuess, given: { saved, isWrong } });
  const wrong = new Set(timeline.rejected);
  for (const event of timeline.events) {
    if (!event.confirmed) {
      add(event, event, false);
      continue;
    }
    // A relabelled event is in both lists, under its two labels. Relabelled and marked events are certain.
    const isCertain = event.confidence === 1;
    const former = isCertain && [...wrong].find((old) => old.start === event.start || old.end === event.end);
    const unmoved = data.moved?.find((old) => old.label === event.label && overlaps(old, event));
    const wasMarked = isCertain && event.level_dbfs === null && timeline.models.detector;
    add(former || unmoved || (wasMarked ? null : { ...event, confirmed: false }), event, wrong.delete(former));
  }
  for (const event of wrong) add(event, null, true);
  const judged = new Set([...timeline.events, ...timeline.rejected].map(identity));
  for (const guess of timeline.candidates) if (!judged.has(identity(guess))) add(guess, null, false, true);
}
collectEvents();

// The stretch that the page shows, in seconds from the start of the file.
const whole = { start: timeline.start, end: Math.max(timeline.duration, timeline.start + 0.1) };
for (const event of timeline.events) whole.end = Math.max(whole.end, event.end);
whole.span = whole.end - whole.start;

// The rows beside the timeline, and the lanes above the sounds. `readStory` fills them.
const story = { rows: [], sentences: [], levels: [], summary: "", events: 0 };
const laneByLabel = new Map();

const state = {
  start: whole.start, // the stretch in view
  span: whole.span,
  now: whole.start,
  selected: null,
  lit: new Set(), // the events that the selection rests on
  lanes: [], // those that the filters leave
  isReviewing: false,
  isMarking: false, // the next drag marks a missed sound
  draft: null, // the stretch that is being marked, or to which an event's edge is being dragged
};

// Ties the rows of story.html to the timeline that they were written for. `restsOn` are a row's events.
function readStory(written) {
  const current = new Map(events.filter(isCounted).map((event) => [identity(event), event]));
  const listed = written.events.map((event) => current.get(identity(event)) ?? { ...event, isRejected: true });
  for (const event of events) event.sentence = event.wordedAs = null;
  for (const event of listed) event.wordedAs = identity(event);
  const rowsOf = (kind) =>
    [...document.querySelectorAll(`.told.${kind}`)].map((row, index) => {
      const { events: indices, relations = [], ...item } = written[kind][index];
      const named = indices && new Set([...indices, ...relations.flatMap(({ first, second }) => [first, second])]);
      const around = () => (kind === "transcript" ? [] : listed.filter((event) => overlaps(event, item)));
      const made = { ...item, row, restsOn: named ? [...named].map((at) => listed[at]) : around(), isSentence: !!named };
      row.onclick = () => select(made);
      return made;
    });
  const [episodes, activities, chapters, transcript, captions] =
    ["episodes", "activities", "chapters", "transcript", "captions"].map(rowsOf);
  for (const sentence of [...episodes, ...captions]) for (const event of sentence.restsOn) event.sentence ??= sentence;
  const levels = { Chapters: chapters, Activities: activities, Steps: written.subactivities, Speech: transcript };
  // An episode that holds the next, as rain holds a knock, would hide it.
  const foreground = episodes.filter((episode, at) => !(episodes[at + 1]?.end <= episode.end));
  Object.assign(levels, episodes.length ? { Episodes: foreground } : { Captions: captions });
  Object.assign(story, {
    rows: [...episodes, ...activities, ...chapters, ...transcript, ...captions],
    sentences: episodes.length ? episodes : captions,
    levels: Object.entries(levels).flatMap(([name, all]) => (all.length ? [{ name, all }] : [])),
    summary: written.summary || (written.events.length ? "" : "Nothing was heard."),
    events: written.events.length,
  });
  $("level-names").replaceChildren(...story.levels.map((level) => element("div", {}, level.name)));
}

const isCounted = (event) => !event.isRejected && !event.isGuess;

function laneOf(name) {
  // The golden angle keeps neighbours apart, however many there are.
  const hue = (245 + laneByLabel.size * 137.5) % 360;
  if (!laneByLabel.has(name)) laneByLabel.set(name, { name, hue, events: [], raised: 0 });
  return laneByLabel.get(name);
}

// A few sounds read best in the order in which they come; many, with the most present first.
function orderLanes() {
  const seconds = new Map();
  for (const { label, start, end } of timeline.events) seconds.set(label, (seconds.get(label) ?? 0) + end - start);
  const labels = [...seconds.keys()];
  if (labels.length > 12) labels.sort((one, other) => seconds.get(other) - seconds.get(one));
  labels.forEach(laneOf);
}

function clock(seconds, decimals = 1) {
  const scale = 10 ** decimals;
  const ticks = Math.round(seconds * scale);
  const minutes = Math.floor(ticks / (60 * scale));
  const rest = ((ticks % (60 * scale)) / scale).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  if (whole.end < 3600) return `${minutes}:${rest}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

// Seconds since 1970 as the recorder's clock counts them, whatever the browser's time zone.
function onTheClock(seconds) {
  const [start, time] = data.clocks.findLast(([start]) => start <= seconds) ?? data.clocks[0];
  return Date.parse(`${time}Z`) / 1000 + seconds - start;
}

// "2026-06-01 23:59:58", or "" for a recording with no clock.
function clockTime(seconds) {
  if (!data.clocks.length) return "";
  return new Date(Math.round(onTheClock(seconds) * 1000)).toISOString().slice(0, 19).replace("T", " ");
}

function describe(item) {
  const [channel] = item.channels ?? [];
  const part = timeline.parts.findLast(({ start }) => start <= item.start);
  const verdict = item.isRejected ? "rejected" : item.confirmed ? "confirmed" : item.isGuess && "a guess";
  const facts = [
    `${clock(item.start)} to ${clock(item.end)}`,
    clockTime(item.start),
    item.confidence !== undefined && percentOf(item) !== null && `${percentOf(item)}%`,
    channel && `channel ${channel} ${timeline.slate?.tracks[channel] ?? ""}`.trim(),
    part && `${part.source} at ${clock(item.start - part.start)}`,
    verdict,
    item.isWrong && item.saved && `was ${item.original.label}`,
  ];
  const name = item.label ?? item.listed ?? item.text;
  return [item.description ? `${name}: ${item.description}` : name, facts.filter(Boolean).join(" · ")];
}
