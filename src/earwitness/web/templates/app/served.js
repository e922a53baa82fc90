// A report in the app. The server cuts its sound and draws its spectrogram on request, and saves each verdict.

const CLIP_SECONDS = 60;
const TILE_SECONDS = [32, 256, 2048];
const PAUSE_MILLISECONDS = 600; // after a verdict, before the story is worded again
const { name } = data;

function loadStretch(start, stopAt, channel) {
  const end = Math.min(stopAt, start + CLIP_SECONDS);
  $("no-audio").hidden = true;
  audio.src = `clip?${new URLSearchParams({ name, start, end, ...(channel && { channel }) })}`;
  return { start, end, at: 0 };
}

// Tiles are fetched one at a time, for the view as it then is. Coarser ones lie under them meanwhile.
const pictures = { tiles: new Map(), overview: [], isFetching: false };

function tilesFor(start, span) {
  const seconds = TILE_SECONDS.find((each) => 2 * each >= span) ?? TILE_SECONDS.at(-1);
  const first = whole.start + Math.floor((start - whole.start) / seconds) * seconds;
  for (let at = first; at < Math.min(start + span, timeline.duration) && !pictures.isFetching; at += seconds)
    if (!pictures.tiles.has(`${seconds} ${at}`)) fetchTile(at, seconds);
  const loaded = [...pictures.tiles.values()].filter((tile) => tile.image && tile.seconds >= seconds);
  return loaded.sort((one, other) => other.seconds - one.seconds);
}

function fetchTile(start, seconds) {
  const tile = { start, end: Math.min(start + seconds, timeline.duration), seconds };
  const image = new Image();
  pictures.tiles.set(`${seconds} ${start}`, tile);
  pictures.isFetching = true;
  image.onload = image.onerror = async ({ type }) => {
    if (type === "error" && pictures.tiles.size === 1) return lackSound(await whyUnplayable(image.src));
    if (type === "load") tile.image = image;
    if (tile.image && (2 * seconds >= whole.span || seconds === TILE_SECONDS.at(-1))) pictures.overview.push(tile);
    pictures.isFetching = false;
    redraw();
  };
  image.src = `tile?${new URLSearchParams({ name, start, end: tile.end, top_db: data.topDb })}`;
}

const unsent = []; // the changes that the server has not yet said are on the disk, oldest first
const saving = { isSending: false, hasFailed: false, changes: 0, timer: 0 };
const isUnsaved = () => unsent.length > 0;
const savingNote = () => (saving.hasFailed ? " · not saved" : isUnsaved() ? " · saving…" : saving.changes ? " · saved" : "");

function keepWork(change) {
  unsent.push(change);
  saving.changes++;
  sendWork();
}

async function sendWork() {
  if (saving.isSending) return;
  saving.isSending = true;
  clearTimeout(saving.timer);
  try {
    for (; unsent.length; unsent.shift()) await post("verdict", { name }, JSON.stringify(unsent[0]));
    saving.hasFailed = false;
    saving.timer = setTimeout(fetchStory, PAUSE_MILLISECONDS);
  } catch (error) {
    saving.hasFailed = true;
    $("not-saved").textContent = `${counted(unsent.length, "verdict")} not saved: ${error.isRefusal ? error.message : GONE}`;
    saving.timer = setTimeout(sendWork, 2000);
  }
  saving.isSending = false;
  $("not-saved").hidden = !saving.hasFailed;
  showProgress();
}

async function fetchStory() {
  const { changes } = saving;
  const worded = await post("story", { name }).catch(() => null);
  if (!worded || changes !== saving.changes) return;
  const [{ scrollTop }, selected] = [$("story"), state.selected];
  $("story").innerHTML = worded.html; // escaped by the server's template
  readStory(worded.timeline);
  if (selected?.row) state.selected = story.rows.find((row) => identity(row) === identity(selected));
  applyFilters();
  $("story").scrollTop = scrollTop;
}

function startSource() {
  if (data.isStale) fetchStory();
  audio.onerror = async () => lackSound(await whyUnplayable(audio.src));
}
