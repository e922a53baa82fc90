// Playing. The page's sound is the whole recording, then stretches of single channels: see sound.py.

const NAMED_SECONDS = 2; // the least that a sentence plays of each sound that it names
const audio = $("audio");
const player = {
  stretches: data.stretches,
  stretch: data.stretches[0],
  stopAt: Infinity,
  leastSeconds: data.soundSeconds, // a file that is much shorter or longer is another one
  mostSeconds: data.soundSeconds,
  isWaiting: false, // to play, once the sound has been fetched
};

function seek(seconds, stretch = player.stretches[0]) {
  state.now = clamp(seconds, whole.start, whole.end);
  Object.assign(player, { stretch, stopAt: stretch.end });
  audio.currentTime = stretch.at + state.now - stretch.start;
  placePlayhead();
}

function resume() {
  player.isWaiting = !audio.src;
  // The promise fails when a pause comes first, or with no sound, which the page already says.
  if (audio.src && $("no-audio").hidden) audio.play().catch(() => {});
}

function play(item) {
  const { start, end } = heardIn(item);
  const holdsIt = (stretch) =>
    stretch.channel === item.channels?.[0] && stretch.start <= start && Math.min(end, timeline.duration) <= stretch.end;
  seek(start, player.stretches.find(holdsIt));
  player.stopAt = Math.min(end, player.stretch.end);
  resume();
}

// A sentence may name a sound that ended before its own stretch, to say what followed it.
function heardIn(item) {
  let { start, end } = item;
  for (const event of item.isCaption ? item.shown : []) {
    start = Math.min(start, Math.max(event.start, event.end - NAMED_SECONDS));
    end = Math.max(end, Math.min(event.end, event.start + NAMED_SECONDS));
  }
  return { start, end };
}

function togglePlay() {
  if (!audio.paused) return audio.pause();
  if (state.now >= player.stopAt) seek(state.now < timeline.duration ? state.now : whole.start);
  resume();
}

function follow() {
  if (audio.paused) return;
  const wasInView = isInView(state.now);
  state.now = Math.min(player.stretch.start + audio.currentTime - player.stretch.at, player.stopAt);
  if (state.now === player.stopAt) audio.pause();
  if (wasInView && !state.selected) keepInView();
  placePlayhead();
}

function animate() {
  follow();
  if (!audio.paused) requestAnimationFrame(animate);
}

function lackSound(why) {
  audio.pause();
  $("no-audio").hidden = false;
  $("no-audio-why").textContent = why;
}

function useSound(address) {
  audio.src = address;
  audio.currentTime = player.stretch.at + state.now - player.stretch.start;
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

// Only in these does a browser land where it is told to.
async function chooseSound(file) {
  if (!/^(RIFF|RF64|fLaC|OggS)/.test(await file.slice(0, 4).text()))
    return lackSound(`A browser cannot seek exactly in ${file.name}. Describe it with -f html -o DIR.`);
  const stretch = { channel: null, start: 0, end: timeline.duration, at: 0 };
  Object.assign(player, { stretches: [stretch], stretch, leastSeconds: timeline.duration, mostSeconds: Infinity });
  $("no-audio").hidden = true;
  useSound(URL.createObjectURL(file));
}

function startPlayer() {
  audio.onplay = audio.onpause = () => ($("play").setAttribute("aria-pressed", !audio.paused), animate());
  audio.ontimeupdate = follow; // a hidden tab gets no animation frames
  audio.onerror = () => lackSound("The sound is missing, or this browser cannot play it.");
  audio.onloadedmetadata = () => {
    if (audio.duration < player.leastSeconds - 1 || audio.duration > player.mostSeconds + 1)
      lackSound("That sound is of another length than this recording.");
  };
  $("audio-file").onchange = ({ target }) => target.files.length && chooseSound(target.files[0]);
  if (audio.src.startsWith("http")) fetchSound(audio.src).catch(audio.onerror);
  else if (audio.error) audio.onerror();
  else if (audio.readyState) audio.onloadedmetadata();
  seek(whole.start);
}
