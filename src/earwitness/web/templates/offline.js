// A report with no server. Its sound and spectrogram come with it, and a review is kept by the browser until
// it is downloaded.

// The page's sound is the whole recording, then stretches of single channels: see sound.py.
// A file that is shorter or longer than these bounds is another recording.
const sound = { stretches: data.stretches, leastSeconds: data.soundSeconds, mostSeconds: data.soundSeconds };
const STORE = `earwitness verdicts ${data.key}`;
let savedEdits = "[]"; // as they were when last downloaded

function loadStretch(start, end, channel) {
  const holdsIt = (stretch) =>
    stretch.channel === channel && stretch.start <= start && Math.min(end, timeline.duration) <= stretch.end;
  return sound.stretches.find(holdsIt) ?? sound.stretches[0];
}

function useSound(address) {
  audio.src = address;
  player.isCued = false;
  if (player.isWaiting) resume();
}

// A plain web server cannot send part of a file, and a browser then cannot seek. So it is fetched whole.
async function fetchSound(address) {
  audio.removeAttribute("src");
  audio.load();
  const stop = new AbortController();
  const response = await fetch(address, { headers: { Range: "bytes=0-" }, signal: stop.signal });
  if (!response.ok) throw new Error(response.statusText);
  if (response.status !== 206) return useSound(URL.createObjectURL(await response.blob()));
  stop.abort();
  useSound(address);
}

// Browsers seek exactly only in these formats.
async function chooseSound(file) {
  if (!/^(RIFF|RF64|fLaC|OggS)/.test(await file.slice(0, 4).text()))
    return lackSound(`A browser cannot seek exactly in ${file.name}. Open its folder with earwitness app.`);
  const stretches = [{ channel: null, start: 0, end: timeline.duration, at: 0 }];
  Object.assign(sound, { stretches, leastSeconds: timeline.duration, mostSeconds: Infinity });
  $("no-audio").hidden = true;
  player.isWaiting = false;
  useSound(URL.createObjectURL(file));
}

// `overview` is all the tiles shrunk to the width of one, for the views that would need many of them.
const pictures = { tiles: [], overview: [] };

async function loadPictures({ tiles, columnSeconds }) {
  const images = tiles.map((src) => Object.assign(new Image(), { src }));
  await Promise.all(images.map((image) => new Promise((loaded) => (image.onload = loaded))));
  let start = whole.start;
  pictures.tiles = images.map((image) => ({ image, start, end: (start += image.width * columnSeconds) }));
  const image = element("canvas", { width: 4096, height: images[0].height });
  const pen = Object.assign(image.getContext("2d"), { imageSmoothingQuality: "high" });
  paintTiles(pen, pictures.tiles, whole.start, whole.span, image.width, image.height);
  pictures.overview = [{ image, start: whole.start, end: whole.end }];
  redraw();
}

const tilesFor = (start, span) => (pictures.tiles.length > 1 && span > whole.span / 4 ? pictures.overview : pictures.tiles);
const isUnsaved = () => JSON.stringify(edits) !== savedEdits;
const savingNote = () => (isUnsaved() ? " · not saved" : "");

function keepWork() {
  try {
    localStorage.setItem(STORE, JSON.stringify({ edits, savedEdits }));
  } catch {
    $("no-storage").hidden = false;
  }
}

function loadWork() {
  try {
    const kept = JSON.parse(localStorage.getItem(STORE));
    edits.splice(0, Infinity, ...kept.edits);
    savedEdits = kept.savedEdits;
  } catch {} // nothing is kept yet; `keepWork` warns if storage does not work
  if (!edits.length && !state.isReviewing) return;
  setReviewing(true);
  applyEdits();
  applyFilters();
}

function save() {
  const reviewed = { ...timeline, ...listsOf(events) };
  const file = new Blob([`${JSON.stringify(reviewed, null, 2)}\n`], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: data.savedAs }).click();
  savedEdits = JSON.stringify(edits);
  keepWork();
  showProgress();
  $("saved").showModal();
}

function startSource() {
  audio.onerror = () => lackSound("The sound is missing, or this browser cannot play it.");
  audio.onloadedmetadata = () => {
    if (audio.duration < sound.leastSeconds - 1 || audio.duration > sound.mostSeconds + 1)
      lackSound("That sound is of another length than this recording.");
  };
  $("audio-file").onchange = ({ target }) => target.files.length && chooseSound(target.files[0]);
  if (audio.src.startsWith("http")) fetchSound(audio.src).catch(audio.onerror);
  else if (audio.error) audio.onerror();
  else if (audio.readyState) audio.onloadedmetadata();
  if (data.spectrogram?.tiles.length) loadPictures(data.spectrogram);
  if ($("back") && addressed().has("q")) $("back").hash = new URLSearchParams({ q: addressed().get("q") });
  KEYS.s = $("save").onclick = save;
  addEventListener("storage", ({ key }) => key === STORE && loadWork()); // the same page in another tab
  loadWork();
}
