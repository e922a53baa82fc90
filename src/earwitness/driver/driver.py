"""A timeline from any kind of input: audio, a saved timeline, or a table of events.

Each stage has a key, made of its settings and models, and runs again only when that changes.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

from pydantic import TypeAdapter

from earwitness import export
from earwitness.errors import EarwitnessError, Notes, UsageError, noting_failure
from earwitness.formats.write_tables import ScoreWriter
from earwitness.io.clocks import with_clock
from earwitness.io.machine import WEIGHTS
from earwitness.io.names import match_recordings, relative_path
from earwitness.io.reading import ENCODING_ADVICE
from earwitness.io.writes import checksum
from earwitness.saved import read_timeline
from earwitness.settings import Settings, Stage
from earwitness.store.catalogue import Catalogue
from earwitness.store.identity import ID_LENGTH, Sighting, digest, identify, sight
from earwitness.store.inputs import Job, files_under, find_jobs, is_timeline, name_and_length
from earwitness.store.listing import FILE, with_ids
from earwitness.store.locate import Locator
from earwitness.store.store import Row, Store
from earwitness.timeline import Event, Timeline
from earwitness.version import __version__

if TYPE_CHECKING:
    from earwitness.audio.pieces import Samples
    from earwitness.pipeline import Pipeline

OnProgress = Callable[[float, float | None], object]  # the seconds done, and those expected
Lookup = Callable[[str], str | None]
_adapter: Callable[[Any], TypeAdapter] = cache(TypeAdapter)

LARGEST_CHECKSUMMED_MODEL_BYTES = 256 << 20
MODEL_SETTINGS = ("detector", "captioner", "hierarchy", "sounds", "speech_model")


@dataclass(frozen=True)
class Described:
    """A timeline and the files of its `audio`, if they are at hand.

    `stages` has the key and the result of each stage, by name, for the ledger to keep.
    """

    timeline: Timeline
    audio: Sequence[Sighting] = ()
    stages: dict[str, Row] = field(default_factory=dict)

    def render(self, format: str, **options: Any) -> str:
        """The text of one output. It refers to the first audio file, from which a join's others are found."""
        audio = next((Path(each.path) for each in self.audio[:1] if Path(each.path).is_file()), None)
        return export.render(self.timeline, format, audio=audio, **options)


class Driver:
    """Loads the models when they are first needed, which for a saved timeline may be never."""

    def __init__(self, settings: Settings, threads: int | None = None) -> None:
        self.settings, self._threads = settings, threads
        self._models = cache(lambda: model_contents(settings))

    @cached_property
    def pipeline(self) -> "Pipeline":
        from earwitness.pipeline import Pipeline

        return Pipeline(self.settings, threads=self._threads)

    def key(self, *stages: Stage) -> str:
        """A digest of the version, the models' contents, and the settings of these stages, or of all."""
        changed, models = self.settings.changed(*stages), self._models()
        return digest(__version__, models[""], [(name, models.get(name, changed[name])) for name in changed])

    def jobs(self, paths: Sequence[Path], join: bool, notes: Notes) -> list[Job]:
        """The recordings among these files and folders. With `join`, consecutive files are one."""
        jobs = find_jobs(paths, notes.failures)
        if join:
            from earwitness.store import joining

            jobs = joining.join(jobs, notes.warnings, self.settings)
        self.check_clock(sum(not job.optional for job in jobs))
        return jobs

    def check_clock(self, recordings: int) -> None:
        if self.settings.recorded_at and recordings > 1:
            raise UsageError("--recorded-at is the start of one recording, and these are several; see --join")

    def load_models(self, source: Path) -> None:
        """Loads what `source` will need, so that a fault in the settings is not blamed on the file."""
        if not is_timeline(source):
            _ = self.pipeline.classes
        elif self.settings.changed():
            _ = self.pipeline

    def attempt(self, job: Job, notes: Notes, **options: Any) -> Described | None:
        """Like `describe`, but a file that fails adds a line to the `notes` and gives None."""
        self.load_models(job.source)
        with noting_failure(notes.failures):
            return self.describe(job, **options)
        return None

    def describe(
        self, job: Job, sources: Sequence[Sighting] | None = None, stored: Lookup | None = None, **hooks: Any
    ) -> Described:
        """`sources` are the job's files, if they are identified already. If it is empty, there is no id.

        A stage is skipped if `stored` has a result for its key. `hooks` are the fields of pipeline.Hooks,
        and `scores`, an open file to stream frame scores to.
        """
        if is_timeline(job.source):
            saved = read_timeline(job.source)
            if wanted := flag_for_audio(self.settings, bool(hooks.get("scores"))):
                raise EarwitnessError(f"{job.source}: {wanted} needs audio, and this is a saved timeline")
            return Described(self.refreshed(saved), _audio_of_saved(job.source))
        sources = [sight(path) for path in job.files] if sources is None else sources
        ids, stages = [source.recording_id for source in sources], dict[str, Row]()

        def cached(name: Stage, kind: type, run: Callable[[], Any]) -> Any:
            if not (stored and ids and all(ids)):
                return run()
            key = job_key(self.key(name, *self.pipeline.detection_stages), job, [name, *ids])
            kept = None if hooks.get("scores") and name == "detect" else stored(key)
            result = _adapter(kind).validate_json(kept) if kept else run()
            stages[name] = key, kept or _adapter(kind).dump_json(result).decode()
            return result

        timeline = self.pipeline.describe(job.joined or job.source, hooks=self._hooks(**hooks), cached=cached)
        ids = [each or digest(timeline.model_dump_json()) for each in ids]  # a named pipe has none yet
        audio = sources or [Sighting(str(job.source), "", "")]
        return Described(with_ids(timeline, ids) if ids else timeline, audio, stages)

    def describe_stream(self, source: "BinaryIO | Samples", live: bool = False, **hooks: Any) -> Described:
        """Describes an open file, a pipe or an array."""
        timeline = self.pipeline.describe(source, live=live, hooks=self._hooks(**hooks))
        return Described(with_ids(timeline, [_stream_id(source)]))

    def refreshed(self, saved: Timeline) -> Timeline:
        """Captions a saved timeline again if its events were edited, or if the settings call for it."""
        if saved.is_edited or self.settings.changed("excerpt", "filter", "caption", "hierarchy"):
            return self.pipeline.from_timeline(saved)
        if not (clock := self.settings.changed("clock")):
            return saved
        from earwitness.captioning.story import with_story

        timed = with_clock(saved, **clock)
        return with_story(timed) if timed.episodes else timed  # episodes mention times of day

    def from_events(
        self, events: list[Event], recording: Any, warnings: Sequence[str] = (), name: str = "events"
    ) -> Described:
        """Describes known events. A `recording` (a path, open file or Samples) adds its length and clock."""
        known, audio = Timeline(source=name, duration=0, events=events, warnings=list(warnings)), []
        if recording is not None:
            from earwitness.audio.metadata import with_metadata

            source, seconds = name_and_length(recording)
            audio = [sight(recording)] if isinstance(recording, Path) else []
            ids = [audio[0].recording_id if audio else _stream_id(recording)]
            known = with_ids(known.updated(source=source, duration=seconds or 0.0), ids)
            known = with_metadata(known, recording, **self.settings.changed("clock"))
        return Described(self.pipeline.from_timeline(known), audio)

    def from_table(self, table: Path, recordings: Sequence[Path], notes: Notes) -> dict[Job, Described]:
        """Every recording in the table, or only those given. One that fails adds a line to the `notes`."""
        from earwitness.formats.event_tables import read_events

        remarks, described = list[str](), dict[Job, Described]()
        listed = read_events(table, remarks, encoding=self.settings.encoding)
        # A remark on the table's encoding is for the user, and does not go into its timelines.
        notes.warnings += [f"{table}: {remark}" for remark in remarks if ENCODING_ADVICE in remark]
        remarks = [remark for remark in remarks if ENCODING_ADVICE not in remark]
        if not recordings:
            for name, events in (listed or {"": []}).items():
                if (job := Job(table, relative_path(name) or Path(table.name))) in described:
                    raise EarwitnessError(f"{table}: two of its filenames differ only in '..' or in slashes")
                described[job] = self.from_events(events, None, remarks, name or table.name)
        given = find_jobs(recordings, [])
        names = match_recordings([job.source for job in given], listed)
        for job in given:
            with noting_failure(notes.failures):
                if listed and job.source not in names:
                    raise EarwitnessError(f"{table}: it has no rows that are surely those of {job.source}")
                events = listed[names[job.source]] if listed else []
                described[job] = self.from_events(events, job.source, remarks)
        return described

    def _hooks(self, scores: TextIO | None = None, **hooks: Any) -> Any:
        from earwitness.pipeline import Hooks

        if scores:
            hooks["on_frames"] = ScoreWriter(scores, self.pipeline.classes).write
        return Hooks(**hooks)


def flag_for_audio(settings: Settings, wants_scores: bool) -> str | None:
    """The first flag in use that means nothing without audio."""
    flags = (f"--{name}" for name in settings.changed("detect", "transcribe"))
    return "--format scores" if wants_scores else next(flags, None)


def _audio_of_saved(path: Path) -> list[Sighting]:
    with Store(is_cache=True) as store:
        store.enter(path.parent)
        listed = Catalogue(store).in_file(path)  # it knows the ids of a timeline from an older release
        return next((Locator(store).all_of(entry) for entry in listed if entry.slot == FILE), [])


def _stream_id(source: Any) -> str | None:
    """Standard input hashes its bytes as they pass. Any other pipe has no id."""
    from earwitness.audio.tracks import can_seek

    contents = getattr(source, "contents", None)
    if (array := getattr(source, "array", None)) is not None:
        contents = hashlib.sha256(repr((array.shape, array.dtype.str, source.sample_rate)).encode())
        contents.update(array.data if array.flags.c_contiguous else array.tobytes())
    return contents.hexdigest()[:ID_LENGTH] if contents else identify(source) if can_seek(source) else None


def job_key(key: str, job: Job, recording_ids: list[str]) -> str:
    """`key` is that of the settings. A join also depends on the names and times of its parts."""
    return digest(key, recording_ids, job.joined and [(p.source, p.start) for p in job.joined.parts])


def model_paths(settings: Settings) -> dict[str, Path]:
    """The settings that name a file or folder, and not a built-in model or one on a hub."""
    named = {name: Path(path) for name, path in settings.changed().items() if name in MODEL_SETTINGS and path}
    # A folder that happens to be called `small` is no speech model.
    required = {"speech_model": "tokenizer.json"}
    return {name: path for name, path in named.items() if (path / required.get(name, "")).exists()}


def model_contents(settings: Settings) -> dict[str, object]:
    """The sizes and checksums of each model's files, by its setting. The shipped weights are under ""."""
    return {name: _contents(path) for name, path in (model_paths(settings) | {"": WEIGHTS}).items()}


def _contents(model: Path) -> list[tuple[int, int]]:
    from earwitness.detection.taggers.files import AST_SETTINGS_FILE, CLASS_MAPS, beside

    files = [path for path in files_under(model) if path.is_file()] if model.is_dir() else [model]
    if network := next((path for path in files if path.suffix.lower() in (".onnx", ".pth")), None):
        # A tagger's class list and its larger weights lie in files of their own.
        weights = f"{network.stem}.data", f"{network.name}.data", f"{network.name}_data"
        files += filter(None, (beside(network, name) for name in (*CLASS_MAPS, AST_SETTINGS_FILE, *weights)))
    sizes = {path.resolve(): path.stat().st_size for path in files if path.suffix != ".md"}
    small = {path: checksum(path) for path, size in sizes.items() if size <= LARGEST_CHECKSUMMED_MODEL_BYTES}
    return [(size, small[path] if path in small else path.stat().st_mtime_ns) for path, size in sizes.items()]
