"""A timeline from any kind of input: audio, a saved timeline, or a table of events."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO, TypeVar

from pydantic import TypeAdapter

from earwitness.errors import EarwitnessError, Notes, UsageError, noting_failure
from earwitness.io.clocks import with_clock
from earwitness.io.names import match_recordings, relative_path
from earwitness.io.reading import ENCODING_ADVICE
from earwitness.saved import read_timeline
from earwitness.settings import Settings, Stage
from earwitness.store.catalogue import Catalogue
from earwitness.store.identity import ID_LENGTH, Sighting, digest, identify, sight
from earwitness.store.inputs import Job, find_jobs, is_audio, is_timeline, name_and_length
from earwitness.store.listing import FILE, with_ids
from earwitness.store.locate import Locator
from earwitness.store.store import Store
from earwitness.timeline import Event, Timeline, Utterance

if TYPE_CHECKING:
    from earwitness.audio.pieces import Samples
    from earwitness.driver.keys import Keys
    from earwitness.pipeline import Pipeline

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter] = cache(TypeAdapter)
OnProgress = Callable[[float, float | None], object]
OnJobProgress = Callable[[Job, float, float | None], object]


@dataclass(frozen=True)
class Described:
    """A timeline and the files of its `audio`, if they are at hand.

    `stages` has the key and the result of each stage, by name, for the ledger to keep.
    """

    timeline: Timeline
    audio: Sequence[Sighting] = ()
    stages: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def first_file(self) -> Path | None:
        """What a page plays, or an editor opens. A join's other parts are found from it."""
        return Path(self.audio[0].path) if self.audio and Path(self.audio[0].path).is_file() else None


class Driver:
    """Loads the models when they are first needed, which for a saved timeline may be never."""

    def __init__(self, settings: Settings, threads: int | None = None) -> None:
        self.settings, self._threads = settings, threads

    @cached_property
    def pipeline(self) -> "Pipeline":
        from earwitness.pipeline import Pipeline

        return Pipeline(self.settings, threads=self._threads)

    @cached_property
    def keys(self) -> "Keys":
        from earwitness.driver.keys import Keys

        return Keys(self.settings)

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

    def each(
        self, jobs: Iterable[Job], notes: Notes, on_progress: OnJobProgress | None = None, **options: Any
    ) -> Iterator[tuple[Job, Described]]:
        """One job after another, in this process. One that fails is a line in the `notes`."""
        for job in jobs:
            if job.optional and not is_audio(job.source):
                continue
            self.load_models(job.source)
            described = None
            with noting_failure(notes.failures):
                described = self.describe(
                    job, on_progress=on_progress and partial(on_progress, job), **options
                )
            if described:
                yield job, described

    def load_models(self, source: Path) -> None:
        """Load what `source` will need, so that a fault of the settings is not taken for the file's."""
        if not is_timeline(source):
            _ = self.pipeline.classes
        elif self.settings.changed():
            _ = self.pipeline

    def describe(
        self,
        job: Job,
        *,
        sources: Sequence[Sighting] | None = None,
        store: Store | None = None,
        force: bool = False,
        scores: TextIO | None = None,
        on_progress: OnProgress | None = None,
    ) -> Described:
        """`sources` are the job's files, if they are identified already; with none, it gets no id.

        Frame scores stream to `scores`. A stage is not run if the `store` has its result, unless `force` is
        set.
        """
        if is_timeline(job.source):
            saved = read_timeline(job.source)
            if wanted := flag_for_audio(self.settings, scores is not None):
                raise EarwitnessError(f"{job.source}: {wanted} needs audio, and this is a saved timeline")
            return Described(self.refreshed(saved), _audio_of_saved(job.source))
        from earwitness.driver.keys import job_key
        from earwitness.pipeline import Detected

        sources = [sight(path) for path in job.files] if sources is None else sources
        ids = [source.recording_id for source in sources]
        stages: dict[str, tuple[str, str]] = {}

        def stage(name: Stage, kind: type[T], run: Callable[[], T], reuse: bool = True) -> T:
            if not (store and ids and all(ids)):
                return run()
            key = job_key(self.keys.of(name, *self._detection_stages()), job, [name, *ids])
            adapter = _adapter(kind)
            kept = store.stage(key) if reuse and not force else None
            result = adapter.validate_json(kept) if kept else run()
            stages[name] = key, kept or adapter.dump_json(result).decode()
            return result

        pipeline, hooks = self.pipeline, self._hooks(scores, on_progress=on_progress)
        detected = stage(
            "detect", Detected, partial(pipeline.detect, job.recording, hooks=hooks), scores is None
        )
        detected = detected.renamed(job.source)
        if self.settings.transcribe and job.source.is_file():
            words = stage(
                "transcribe", list[Utterance], partial(pipeline.transcribe, detected, job.recording, hooks)
            )
            detected = detected.changed(transcript=words)
        timeline = pipeline.narrate(detected, job.recording)
        ids = [each or digest(timeline.model_dump_json()) for each in ids]  # of a named pipe
        audio = sources or [Sighting(str(job.source), "", "")]
        return Described(with_ids(timeline, ids) if ids else timeline, audio, stages)

    def describe_stream(
        self, source: "BinaryIO | Samples", *, scores: TextIO | None = None, live: bool = False, **hooks: Any
    ) -> Timeline:
        """An open file, a pipe or an array. `hooks` are those of pipeline.Hooks."""
        timeline = self.pipeline.describe(source, live=live, hooks=self._hooks(scores, **hooks))
        return with_ids(timeline, [_stream_id(source)])

    def refreshed(self, saved: Timeline) -> Timeline:
        """Captioned afresh if its events were edited or the settings call for it."""
        if saved.is_edited or self.settings.changed("excerpt", "filter", "caption", "hierarchy"):
            return self.pipeline.from_timeline(saved)
        if not (clock := self.settings.changed("clock")):
            return saved
        from earwitness.captioning.story import with_story

        timed = with_clock(saved, **clock)
        return with_story(timed) if timed.episodes else timed  # a story gives times of day

    def from_events(
        self,
        events: Iterable[Event],
        recording: "Path | BinaryIO | Samples | None",
        warnings: Sequence[str] = (),
        name: str = "events",
    ) -> Described:
        """Events that are already known. Their `recording` lends its length, its clock and its sound."""
        from earwitness.audio.timing import with_metadata

        known = Timeline(source=name, duration=0, events=list(events), warnings=list(warnings))
        if recording is None:
            return Described(self.pipeline.from_timeline(known))
        source, seconds = name_and_length(recording)
        known = known.model_copy(update={"source": source, "duration": seconds or 0.0})
        audio = [sight(recording)] if isinstance(recording, Path) else []
        known = with_ids(known, [audio[0].recording_id if audio else _stream_id(recording)])
        known = with_metadata(known, recording, **self.settings.changed("clock"))
        return Described(self.pipeline.from_timeline(known), audio)

    def from_table(
        self, table: Path, recordings: Sequence[Path], notes: Notes
    ) -> list[tuple[Job, Described]]:
        """Every recording in the table, or only those given. One that fails is a line in the `notes`."""
        from earwitness.formats.event_tables import read_events

        remarks: list[str] = []
        listed = read_events(table, remarks, encoding=self.settings.encoding)
        # How the table was saved is no part of its timelines.
        notes.warnings += [f"{table}: {remark}" for remark in remarks if ENCODING_ADVICE in remark]
        remarks = [remark for remark in remarks if ENCODING_ADVICE not in remark]
        if not recordings:
            jobs = {key: Job(table, relative_path(key) or Path(table.name)) for key in listed or [""]}
            if len(set(jobs.values())) < len(jobs):
                raise EarwitnessError(f"{table}: two of its filenames differ only in '..' or in slashes")
            return [
                (job, self.from_events(listed.get(key, []), None, remarks, key or table.name))
                for key, job in jobs.items()
            ]
        given = find_jobs(recordings, [])
        keys = match_recordings([job.source for job in given], listed)
        described = []
        for job in given:
            with noting_failure(notes.failures):
                if listed and job.source not in keys:
                    raise EarwitnessError(f"{table}: it has no rows that are surely those of {job.source}")
                described.append(
                    (job, self.from_events(listed[keys[job.source]] if listed else [], job.source, remarks))
                )
        return described

    def _detection_stages(self) -> list[Stage]:
        """Those whose settings shape what `Pipeline.detect` gives."""
        stages: list[Stage] = ["detect", "excerpt", "filter"]
        if self.settings.changed("filter"):
            stages.append("hierarchy")
        if self.pipeline.captioner.reads_frames:
            stages.append("caption")
        return stages

    def _hooks(self, scores: TextIO | None, **hooks: Any) -> Any:
        from earwitness.formats.write_tables import ScoreWriter
        from earwitness.pipeline import Hooks

        return Hooks(on_frames=scores and ScoreWriter(scores, self.pipeline.classes).write, **hooks)  # type: ignore[arg-type]


def flag_for_audio(settings: Settings, wants_scores: bool) -> str | None:
    """The first flag in use that means nothing without audio."""
    return (
        "--format scores"
        if wants_scores
        else next((f"--{name}" for name in settings.changed("detect", "transcribe")), None)
    )


def _audio_of_saved(path: Path) -> list[Sighting]:
    with Store(is_cache=True) as store:
        store.enter(path.parent)
        listed = Catalogue(store).in_file(path)  # it knows the ids of a timeline from an older release
        entry = next((each for each in listed if each.slot == FILE), None)
        return Locator(store).all_of(entry) if entry else []


def _stream_id(source: "BinaryIO | Samples | Path") -> str | None:
    """Standard input hashes its bytes as they pass. Any other pipe has no id."""
    if (array := getattr(source, "array", None)) is not None:
        contents = hashlib.sha256(repr((array.shape, array.dtype.str, source.sample_rate)).encode())  # type: ignore[union-attr]
        contents.update(array.data if array.flags.c_contiguous else array.tobytes())
        return contents.hexdigest()[:ID_LENGTH]
    if contents := getattr(source, "contents", None):  # type: ignore[assignment]
        return contents.hexdigest()[:ID_LENGTH]
    from earwitness.audio.container import can_seek

    return identify(source) if can_seek(source) else None  # type: ignore[arg-type]
