// Playing. A stretch is the recording from `start` to `end`, which begins at second `at` of the audio element.
// offline.js and served.js each say where stretches come from.

const NAMED_SECONDS = 2; // the least that a sentence plays of each sound that it names
const LEAD_SECONDS = 0.13; // a browser can land this late in an MP3
const SHORTEST_PLAYED_SECONDS = 0.8;
const audio = $("audio");
// Playing stops at `stopAt`. The playhead then rests at `restAt`, which leaves out the margin.
const player = { stretch: { start: 0, end: 0, at: 0 }, stopAt: Infinity, restAt: Infinity, channel: null };

function seek(seconds, { stopAt = whole.end, restAt = stopAt, channel = null } = {}) {
  const wasPlaying = !audio.paused;
  state.now = clamp(seconds, whole.start, whole.end);
  Object.assign(player, { stopAt: Math.min(stopAt, whole.end), restAt, channel, isCued: false });
  placePlayhead();
  if (wasPlaying) resume();
}

function resume() {
  if (!player.isCued) {
    player.stretch = loadStretch(state.now, player.stopAt, player.channel);
    audio.currentTime = player.stretch.at + state.now - player.stretch.start;
  }
  player.isCued = Boolean(audio.src);
  player.isWaiting = !audio.src;
  // The promise fails when a pause comes first, or with no sound, which the page already says.
  if (audio.src && $("no-audio").hidden) audio.play().catch(() => {});
}

// A brief event gets some of its surroundings, or there would be nothing to hear.
function play(item) {
  const { start, end } = heardIn(item);
  const margin = Math.max((SHORTEST_PLAYED_SECONDS - end + start) / 2, 0);
  audio.pause();
  seek(start - Math.max(margin, LEAD_SECONDS), { stopAt: end + margin, restAt: end, channel: item.channels?.[0] });
  resume();
}

// A sentence may name a sound that ended before its own stretch, to say what followed it.
// One that the filters have cut down plays only what is left of it.
function heardIn(item) {
  let { start, end } = item.listed ? { start: Infinity, end: -Infinity } : item;
  for (const event of item.isSentence ? item.shown : []) {
    start = Math.min(start, item.listed ? event.start : Math.max(event.start, event.end - NAMED_SECONDS));
    end = Math.max(end, item.listed ? event.end : Math.min(event.end, event.start + NAMED_SECONDS));
  }
  return { start, end };
}

function togglePlay() {
  if (!audio.paused) return audio.pause();
  if (state.now >= Math.min(player.restAt, player.stopAt)) seek(state.now < timeline.duration - 0.05 ? state.now : whole.start);
  resume();
}

function follow() {
  if (audio.paused || !player.isCued || !audio.readyState) return;
  const wasInView = isInView(state.now);
  state.now = Math.max(player.stretch.start + audio.currentTime - player.stretch.at, whole.start);
  if (state.now >= player.stopAt) finish();
  if (wasInView && !state.selected) keepInView();
  placePlayhead();
}

function finish() {
  audio.pause();
  state.now = Math.min(player.restAt, player.stopAt);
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

function startPlayer() {
  audio.onplay = audio.onpause = () => ($("play").setAttribute("aria-pressed", !audio.paused), animate());
  audio.ontimeupdate = follow; // a hidden tab gets no animation frames
  audio.onended = () => {
    if (!audio.ended) return; // something else has begun to play since
    if (player.stretch.end >= Math.min(player.stopAt, timeline.duration)) return finish();
    seek(player.stretch.end, player);
    resume();
  };
  seek(whole.start);
}
