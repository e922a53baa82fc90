// What every screen of the app has: the progress of background work, adding files, and buttons that play a clip.

const POLL_MILLISECONDS = 700;
const GONE = "The app is no longer running. Start it again, and use the address that it prints.";
const DOING = { describe: "Describing", again: "Describing again", teach: "Learning from your corrections" };
let shownStatus = null;

async function request(path, fields = {}, options = {}) {
  const response = await fetch(`${path}?${new URLSearchParams(fields)}`, options);
  if (response.ok) return response;
  throw Object.assign(new Error(response.status === 403 ? GONE : await response.text()), { isRefusal: true });
}

const post = async (path, fields, body) => (await request(path, fields, { method: "POST", body })).json();

function showStatus(status) {
  const { doing, progress, is_stopped: isStopped, jobs_done: jobsDone } = status;
  const isPaused = isStopped && doing !== "teach";
  $("activity").hidden = !doing && !isStopped;
  $("activity-text").textContent = isPaused ? "Describing is stopped" : [DOING[doing], progress[0] && `${progress[0]} done`].filter(Boolean).join(": ");
  $("activity-bar").hidden = false;
  if (progress[1] || isPaused) $("activity-bar").value = progress[1];
  else $("activity-bar").removeAttribute("value");
  Object.assign($("activity-button"), { hidden: doing === "teach", textContent: isStopped ? "Resume" : "Stop" });
  $("activity-button").dataset.asks = isStopped ? "resume" : "stop";
  const before = shownStatus;
  shownStatus = JSON.stringify([doing, jobsDone, progress[0]]);
  // The first status may already be newer than the page.
  if (shownStatus !== before && (before || doing || jobsDone)) reloadList();
}

// One request at a time, with a rest between that grows with the folder, so that describing keeps the processor.
async function reloadList() {
  const list = document.querySelector("[data-live]");
  if (!list || (reloadList.isWanted = reloadList.isBusy)) return;
  reloadList.isBusy = true;
  const began = performance.now();
  try {
    const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
    const fresh = page.querySelector("[data-live]");
    if (fresh.textContent !== list.textContent) {
      const { id, href } = document.activeElement;
      list.replaceWith(fresh);
      document.querySelector(".facts").replaceWith(page.querySelector(".facts"));
      [...fresh.querySelectorAll("a, button")].find((each) => (id ? each.id === id : href && each.href === href))?.focus();
    }
  } catch {} // `poll` says when the app has gone
  setTimeout(() => ((reloadList.isBusy = false), reloadList.isWanted && reloadList()), 3 * (performance.now() - began));
}

async function poll() {
  try {
    showStatus(await (await request("status")).json());
  } catch {
    $("activity").hidden = false;
    $("activity-bar").hidden = $("activity-button").hidden = true;
    $("activity-text").textContent = GONE;
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

async function addFiles(files) {
  const note = $("added").appendChild(element("p"));
  let added = 0;
  for (const [place, file] of files.entries()) {
    note.textContent = `Copying ${file.name} (${place + 1} of ${files.length})…`;
    try {
      await request("upload", { name: file.name }, { method: "PUT", body: file });
      added++;
    } catch (error) {
      const cause = error.isRefusal ? error.message : `${file.name}: it could not be copied. Is it a folder, or too large?`;
      $("added").append(element("p", { className: "warning" }, cause));
    }
  }
  note.textContent = `Added ${counted(added, "recording")}.`;
  setTimeout(() => note.remove(), 5000);
}

const clipPlayer = new Audio();
const showPlaying = (button) =>
  document.querySelectorAll(".listen").forEach((each) => each.setAttribute("aria-pressed", each === button));

async function playClip(button) {
  const wasPlaying = button.getAttribute("aria-pressed") === "true";
  clipPlayer.pause();
  showPlaying(wasPlaying ? null : button);
  if (wasPlaying) return;
  clipPlayer.src = button.dataset.clip;
  clipPlayer.play().catch(() => {}); // it fails when another clip comes first, or as `onerror` says
}

// An audio element does not pass on the server's reason, so it is asked for again.
const whyUnplayable = (address) => fetch(address).then((response) => (response.ok ? "This browser cannot play it." : response.text()), () => GONE);

clipPlayer.onended = () => showPlaying(null);
clipPlayer.onerror = async () => {
  showPlaying(null);
  $("added").replaceChildren(element("p", { className: "warning" }, await whyUnplayable(clipPlayer.src)));
};
document.body.append(Object.assign(clipPlayer, { id: "clip-player" }));
document.addEventListener("click", async ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.clip) playClip(button);
  if (button && "adds" in button.dataset) $("files").click();
  if (button?.dataset.asks) showStatus(await post("ask", { what: button.dataset.asks }));
});
document.addEventListener("change", ({ target }) => {
  if (target.id === "files") addFiles([...target.files]), (target.value = "");
  if (target.form?.id === "choice") target.form.submit();
});
addEventListener("dragover", (drag) => {
  if (!drag.dataTransfer.types.includes("Files")) return;
  drag.preventDefault();
  $("drop").hidden = false;
});
addEventListener("dragleave", (drag) => ($("drop").hidden ||= !drag.relatedTarget));
addEventListener("drop", (drop) => {
  $("drop").hidden = true;
  if (!drop.dataTransfer.files.length) return;
  drop.preventDefault();
  addFiles([...drop.dataTransfer.files]);
});
poll();
