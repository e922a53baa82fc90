"""The app's pages and requests, served to this machine's browser and to no one who lacks its address."""

import os
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, count, filterfalse
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal
from urllib.parse import quote

import numpy as np
import uvicorn
from pydantic import Field, Json, ValidationError, validate_call
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from earwitness import export
from earwitness.app.background import Background
from earwitness.app.library import Change
from earwitness.audio.decode import Source, load, open_recording, source_of
from earwitness.audio.wav import mono_wav
from earwitness.errors import EarwitnessError, UsageError, first_fault
from earwitness.formats import FORMATS
from earwitness.io.writes import partial_beside
from earwitness.search import find, printing
from earwitness.search.tally import Count, Tally
from earwitness.settings import comma_separated
from earwitness.store.inputs import is_audio, is_media
from earwitness.timeline import UNIDENTIFIED
from earwitness.web import pages, sound, spectrogram

HOST = "127.0.0.1"

PAGE_ROWS = 50
MOST_EVENTS_WORDED_AT_ONCE = 3000
LARGEST_UPLOAD_GB = 16
LONGEST_CLIP_SECONDS = 120
LONGEST_TILE_SECONDS = 2048
BRIGHTEST_BELOW_LOUDEST_EVENT_DB = 12
_UNCACHED = {"Cache-Control": "no-store"}  # or Back would show a page without the verdicts given on it
_UNWORDED = {"summary": "", "episodes": [], "captions": [], "chapters": []}

Seconds = Annotated[float, Field(ge=0, lt=1e9)]
Skipped = Annotated[int, Field(ge=0)]
Table = Literal["", "csv", "json"]


def serve(background: Background, port: int, on_ready: Callable[[str], object]) -> None:
    """Runs until it is interrupted. `on_ready` gets the address. Port 0 is any free one."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise EarwitnessError(f"cannot listen on port {port}: it is in use or not allowed") from error
    key, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    app = _private(Starlette(routes=[Mount(f"/{key}", routes=Routes(background).table())]), key, port)
    # The key is in every address, so the pages must not pass their address on to other sites.
    headers = [("Referrer-Policy", "same-origin"), ("X-Content-Type-Options", "nosniff")]
    config = uvicorn.Config(app, log_level="error", lifespan="off", ws="none", headers=headers)
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    on_ready(f"http://{HOST}:{port}/{key}/")
    background.work_forever()


def _private(app: ASGIApp, key: str, port: int) -> ASGIApp:
    """The key is in the path, because browsers would send a cookie to other ports of this machine too."""
    hosts = {f"{host}:{port}".removesuffix(":80") for host in (HOST, "localhost")}

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, given = headers.get("host"), f"{scope['path']}/".split("/")[1]
        is_ours = host in hosts and headers.get("origin") in (None, f"http://{host}")
        is_ours &= secrets.compare_digest(given.encode(errors="replace"), key.encode())
        refusal = PlainTextResponse("Open the address that earwitness app printed.", 403)
        await (app if is_ours else refusal)(scope, receive, send)

    return checked


class Routes:
    """Each page or request takes its query parameters as keywords."""

    def __init__(self, background: Background) -> None:
        self._background, self._library = background, background.library

    def table(self) -> list[Route]:
        gets = (self.search, self.counts, self.corrections, self.recording, self.export, self.clip, self.tile)
        posts = (self.verdict, self.story, self.ask)
        routes = [Route(f"/{each.__name__}", self._endpoint(each)) for each in (*gets, self.status)]
        routes += [Route(f"/{each.__name__}", self._endpoint(each), methods=["POST"]) for each in posts]
        routes.append(Route("/upload", self._upload, methods=["PUT"]))
        return [Route("/", self._endpoint(self.recordings)), *routes]

    def recordings(self, skip: Skipped = 0) -> Response:
        """The newest first, and then those with no clock, by name."""
        self._library.refresh()
        self._background.wake.set()
        entries = [view.entry for view in self._library.views.values()]
        entries.sort(key=lambda e: "" if e.listing.pieces[0].clock else pages.natural_order(e.name))
        entries.sort(key=lambda entry: entry.listing.pieces[0].clock or "", reverse=True)
        return self._page("recordings", entries=entries, skip=skip, largest_gb=LARGEST_UPLOAD_GB)

    def search(self, q: str = "", skip: Skipped = 0, format: Table = "") -> Response:
        with self._library.lock:
            archive, found, error = self._library.refresh(), None, ""
            known = len(archive.notes.warnings)
            try:
                found = find.find(q, archive, limit=None if format else skip + PAGE_ROWS)
            except UsageError as unreadable:
                error = str(unreadable)
            notes, archive.notes.warnings[known:] = archive.notes.warnings[known:], []
            notes += find.absent(found.query, archive) if found and not found.total else ()
        if found and format:
            return _table(found.matches, find.Match, format, "matches")
        named = [name for name in self._library.views if q.strip().casefold() in name.casefold()]
        return self._page("search", q=q, found=found, skip=skip, error=error, notes=notes, named=named)

    def counts(self, by: str = "hour", only: str = "", format: Literal[Table, "html"] = "") -> Response:
        with self._library.lock:
            tally = Tally(archive := self._library.refresh(), by, comma_separated(only))
        if format in ("csv", "json"):
            return _table(tally.counts(), Count, format, "counts")
        if format:
            return _download(printing.tally_html(tally), "counts.html")
        values = self._shared("counts") | {"labels": archive.labels}
        return HTMLResponse(printing.tally_html(tally, "app/counts.html", **values))

    def corrections(self) -> Response:
        with self._library.lock:
            archive = self._library.refresh()
            views = [view for view in archive.views if any(entry.listing.review for entry in view.entries)]
            reviews = [(view.entry.name, timeline) for view, timeline in archive.read(views)]
        return self._page("corrections", reviews=reviews, has_model=self._library.model.exists())

    def recording(self, name: str) -> Response:
        timeline = self._library.timeline(name)
        if len(timeline.events) < MOST_EVENTS_WORDED_AT_ONCE:
            timeline = self._library.worded(name)
        if is_stale := timeline.is_edited:  # the page asks for its story once it is open
            timeline = timeline.model_copy(update=_UNWORDED)
        levels = [event.level_dbfs for event in timeline.events if event.level_dbfs is not None]
        data = pages.report_data(timeline) | {
            "name": name,
            "isStale": is_stale,
            "moved": [event.model_dump() for event in self._library.moved_events(name)],
            "topDb": max(levels, default=-30) - BRIGHTEST_BELOW_LOUDEST_EVENT_DB,
            "spectrogram": {"ticks": spectrogram.ticks(sound.preview_rate(timeline))},
        }
        return self._page("recording", name=name, timeline=timeline, data=data, sound=None)

    def export(self, name: str, format: str) -> Response:
        timeline, audio = self._library.worded(name), None
        with suppress(EarwitnessError):
            audio = self._library.audio_of(self._library.entry(name))
        # ELAN looks for the recording beside the download. A page in the root links to none, and embeds it.
        output = audio and Path(audio.anchor if format == "html" else audio.parent, "download")
        text = export.render(timeline, format, audio=audio, output=output)
        return _download(text, Path(name).name + FORMATS[format])

    def clip(self, name: str, start: Seconds, end: Seconds, channel: int | None = None) -> Response:
        """Some seconds as WAV, turned up. The browser never has to seek in the recording's own format."""
        source, rate = self._source(name)
        end = min(max(end, start + 0.01), start + LONGEST_CLIP_SECONDS)
        samples = load(source, rate, channel=channel, start=start, end=end)
        gain = 0.9 / max(np.abs(samples).max(initial=0), 0.9 / sound.MOST_GAIN)
        return Response(mono_wav(samples * gain, rate), media_type="audio/wav")

    def tile(self, name: str, start: Seconds, end: Seconds, top_db: float) -> Response:
        """The spectrogram of a stretch. All tiles of a recording share `top_db`, so that no seams show."""
        (source, rate), end = self._source(name), min(end, start + LONGEST_TILE_SECONDS)
        with open_recording(source, rate=rate, start=start, end=end) as recording:
            drawn = spectrogram.draw(recording.blocks(), rate, end - start, 1, top_db)
        return Response(b"".join(drawn.tiles[:1]), media_type="image/jpeg")

    def verdict(self, name: str, body: Json[Change]) -> Response:
        self._library.apply(name, body)
        return JSONResponse({})

    def story(self, name: str) -> Response:
        timeline = self._library.worded(name)
        html = pages.page("story.html", timeline=timeline)
        return JSONResponse({"html": html, "timeline": timeline.model_dump()})

    def ask(self, what: Literal["stop", "resume", "teach", "again"]) -> Response:
        self._background.ask(what)
        return self.status()

    def status(self) -> Response:
        work = self._background
        shown = {name: getattr(work, name) for name in ("is_idle", "is_stopped", "progress", "jobs_done")}
        return JSONResponse(shown | {"doing": "teach" if "teach" in work.wanted else work.doing})

    async def _upload(self, request: Request) -> Response:
        """The body is the file. A name that is taken gets a number, so nothing is replaced."""
        name = PureWindowsPath(request.query_params.get("name", "")).name
        if not 0 <= int(request.headers.get("content-length", -1)) <= LARGEST_UPLOAD_GB * 1e9:
            return PlainTextResponse(f"{name}: over {LARGEST_UPLOAD_GB} GB; copy it into the folder", 413)
        try:
            if name.startswith(".") or not name.isprintable() or not is_media(name):
                raise EarwitnessError(f"{name}: not a sound or video file")
            with partial_beside(wanted := self._library.folder / name) as partial:
                with partial.open("wb") as file:
                    async for chunk in request.stream():
                        file.write(chunk)
                if not await run_in_threadpool(is_audio, partial):
                    raise EarwitnessError(f"{name}: no sound can be read from it")
                numbered = (wanted.with_stem(f"{wanted.stem} ({number})") for number in count(2))
                path = partial.rename(next(filterfalse(os.path.lexists, chain([wanted], numbered))))
        except (EarwitnessError, ClientDisconnect) as error:
            return PlainTextResponse(str(error), 400)
        self._background.wake.set()
        return JSONResponse({"name": path.name})

    def _endpoint(self, handler: Callable[..., Response]) -> Callable[[Request], Any]:
        """Checks the parameters against the handler's annotations, and turns a fault into one line."""
        validated = validate_call(handler)

        async def endpoint(request: Request) -> Response:
            given: dict[str, Any] = dict(request.query_params)
            if request.method == "POST" and (body := await request.body()):
                given["body"] = body
            try:
                return await run_in_threadpool(validated, **given)
            except (EarwitnessError, ValidationError) as error:
                line = first_fault(error) if isinstance(error, ValidationError) else str(error)
                is_page = "text/html" in request.headers.get("accept", "")
                return self._page("fault", 400, line=line) if is_page else PlainTextResponse(line, 400)

        return endpoint

    def _source(self, name: str) -> tuple[Source, int]:
        timeline, entry = self._library.timeline(name), self._library.entry(name)
        return source_of(timeline, self._library.audio_of(entry)), sound.preview_rate(timeline)

    def _shared(self, screen: str) -> dict[str, Any]:
        return {"screen": screen, "library": self._library, "work": self._background, "page_rows": PAGE_ROWS}

    def _page(self, screen: str, status: int = 200, **values: Any) -> Response:
        values |= self._shared(screen) | {"length": printing.length, "unidentified": UNIDENTIFIED}
        return HTMLResponse(pages.page(f"app/{screen}.html", **values), status, _UNCACHED)


def _table(rows: Any, kind: type, format: str, stem: str) -> Response:
    write = printing.as_csv if format == "csv" else printing.as_json
    return _download("".join(write(rows, kind)), f"{stem}.{format}")


def _download(text: str, name: str) -> Response:
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, errors='replace')}"}
    return Response(text.encode(errors="replace"), 200, headers, "application/octet-stream")
