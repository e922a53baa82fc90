// The timeline as the page holds it, and what the user has chosen of it.

const LANE_PIXELS = 28; // the height of a name in report.css
const data = JSON.parse($("data").textContent);
const { timeline } = data; // never changed, as saving gives it back
const byStart = (one, other) => one.start - other.start || one.end - other.end;
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const identity = ({ label, start, end }) => JSON.stringify([label, start, end]);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Every event that there has been, by its id. `original` is as the timeline has it; an added one has none.
const judged = new Set([...timeline.events, ...timeline.rejected].map(identity));
const everyEvent = [...timeline.events, ...timeline.candidates.filter((guess) => !judged.has(identity(guess)))].map(
  (original, id) => ({ ...original, id, original, wasGuess: id >= timeline.events.length }),
);
const events = []; // those that there are now, rejected ones too, by their starts

// The stretch that the page shows, in seconds from the start of the file.
const whole = { start: timeline.start, end: Math.max(timeline.duration, timeline.start + 0.1) };
for (const event of everyEvent) whole.end = Math.max(whole.end, event.end);
whole.span = whole.end - whole.start;

// Activities, chapters and captions: each has a row of the story, and `restsOn` the events behind its words.
const [activities, chapters, captions] = ["activities", "chapters", "captions"].map((kind) =>
  [...document.querySelectorAll(`.told.${kind}`)].map((row, index) => {
    const { events: indices, ...item } = timeline[kind][index];
    const restsOn = indices?.map((id) => everyEvent[id]) ?? everyEvent.filter((event) => isWithin(event, item));
    return { ...item, row, restsOn, isCaption: Boolean(indices) };
  }),
);
for (const caption of captions) for (const event of caption.restsOn) event.caption ??= caption;
const story = [...activities, ...chapters, ...captions];

const levels = [
  { name: "Chapters", all: chapters },
  { name: "Activities", all: activities },
  { name: "Steps", all: timeline.subactivities },
  { name: "Captions", all: captions },
].filter((level) => level.all.length);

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

function isWithin(event, item) {
  return !event.wasGuess && event.start < item.end && item.start < event.end;
}

function laneOf(name) {
  // The golden angle keeps neighbours apart, however many there are.
  const hue = (245 + laneByLabel.size * 137.5) % 360;
  if (!laneByLabel.has(name)) laneByLabel.set(name, { name, hue, events: [] });
  return laneByLabel.get(name);
}

// A few sounds read best in the order in which they come; many, with the most present first.
function orderLanes() {
  const seconds = new Map();
  for (const { label, start, end } of everyEvent.toSorted(byStart))
    seconds.set(label, (seconds.get(label) ?? 0) + end - start);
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

// On the recorder's clock, whatever the browser's time zone. The date keeps it from being read as an offset.
function clockTime(seconds) {
  if (!data.began) return "";
  return new Date(Date.parse(`${data.began}Z`) + seconds * 1000).toISOString().slice(0, 19).replace("T", " ");
}

function describe(item) {
  const [channel] = item.channels ?? [];
  const part = timeline.parts.findLast(({ start }) => start <= item.start);
  const verdict = item.isRejected ? "rejected" : item.confirmed ? "confirmed" : item.isGuess && "a guess";
  const facts = [
    `${clock(item.start)} to ${clock(item.end)}`,
    clockTime(item.start),
    item.confidence !== undefined && `${Math.round(item.confidence * 100)}%`,
    channel && `channel ${channel} ${timeline.slate?.tracks[channel] ?? ""}`.trim(),
    part && `${part.source} at ${clock(item.start - part.start)}`,
    verdict,
  ];
  const name = item.label ?? item.listed ?? item.text;
  return [item.description ? `${name}: ${item.description}` : name, facts.filter(Boolean).join(" · ")];
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
