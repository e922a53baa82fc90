"""The public Python calls: the commands of the same names, and the timeline that they give."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, overload

from pydantic import PrivateAttr

from earwitness import export, timeline
from earwitness.driver.driver import Described, Driver, flag_for_audio
from earwitness.errors import EarwitnessError, Notes, UsageError, checked, noting_failure
from earwitness.io.clocks import clock_at
from earwitness.io.writes import partial_beside
from earwitness.settings import Settings, comma_separated, path_text
from earwitness.store.guard import Guard, KeptError
from earwitness.store.identity import Sighting, sight
from earwitness.store.inputs import Job, is_timeline
from earwitness.timeline import Event

if TYPE_CHECKING:
    import numpy as np
    import pandas

    from earwitness.search.archive import Archive
    from earwitness.search.find import Match
    from earwitness.search.tally import Count
    from earwitness.teaching.teach import Taught

    Source = str | os.PathLike[str] | BinaryIO | np.ndarray | timeline.Timeline

PathLike = str | os.PathLike[str]
OnError = Callable[[EarwitnessError], object]
Sources = PathLike | timeline.Timeline | Iterable[PathLike | timeline.Timeline]


class Timeline(timeline.Timeline):
    """All that is known of one recording, with the fields of its JSON."""

    _audio: Sequence[Sighting] = PrivateAttr(())

    def __eq__(self, other: object) -> bool:
        """By the fields alone, wherever the recording lies."""
        return isinstance(other, timeline.Timeline) and self.model_dump() == other.model_dump()

    def save(
        self,
        path: PathLike,
        format: str | None = None,
        *,
        force: bool = False,
        subtitles: PathLike | None = None,
        encoding: str | None = None,
    ) -> Path:
        """Write one file, in `format` or else in the format that its ending names.

        A file that earwitness did not write, or that was edited since, is kept unless `force` is set.
        `subtitles` is a dialogue file, in `encoding`, to merge into srt or vtt.
        """
        target = _path("path", path)
        endings = sorted(export.FORMATS.items(), key=lambda item: -len(item[1]))
        named = (name for name, ending in endings if target.name.lower().endswith(ending.lower()))
        if not (format := checked(str, format, "format").lower() if format else next(named, None)):
            known = ", ".join(export.FORMATS.values())
            raise UsageError(f"{target}: its ending names no format; give format=, or one of {known}")
        # Its events may have been changed in a copy, and its audio may have been replaced since.
        is_intact = all(map(_is_intact, self._audio))
        current = Described(Driver(Settings()).refreshed(self), self._audio if is_intact else ())
        first_id = self.parts[0].recording_id if self.parts else self.recording_id
        origin = self._audio[0] if self._audio else Sighting("", "", first_id) if first_id else None
        notes, dialogue = Notes(), _optional_path("subtitles", subtitles)
        guard = Guard([*(Path(each.path) for each in self._audio), *filter(None, [dialogue])], force)
        with _in_keywords(), partial_beside(target) as sound:
            options = {"subtitles": dialogue, "encoding": encoding, "warnings": notes.warnings}
            text = current.render(format, output=target, copy=sound, **options)
            if sound.exists():
                guard.check(target, origin)
                with guard.replacing(Path(f"{target}.mp3"), origin) as partial:
                    sound.replace(partial)
            guard.write_text(target, text, origin)
        _report(notes)
        return target

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row for each event, with its `source` and, as `clock`, the time at which it begins."""
        try:
            import pandas
        except ModuleNotFoundError as error:
            raise EarwitnessError("to_dataframe needs pandas: run pip install pandas") from error
        rows = [{"source": self.source, **event.model_dump()} for event in self.events]
        frame = pandas.DataFrame(rows, columns=["source", *Event.model_fields])
        clocks = [clock_at(self, event.start) for event in self.events]
        # pandas refuses mixed offsets, which a night on which the clocks change has.
        is_mixed = len({clock and clock.utcoffset() for clock in clocks}) > 1
        frame["clock"] = pandas.to_datetime(clocks, utc=is_mixed or bool(self.timezone))
        if self.timezone:
            frame["clock"] = frame["clock"].dt.tz_convert(self.timezone)
        return frame.astype(dict.fromkeys(("start", "end", "confidence", "level_dbfs"), float))

    def _repr_html_(self) -> str:
        from earwitness.web.pages import render_notebook

        return render_notebook(self)


@overload
def describe(source: "Source | None" = None, *, join: Literal[False] = False, **options: Any) -> Timeline: ...  # type: ignore[overload-overlap]


@overload
def describe(source: "Iterable[Source]", *, join: bool = False, **options: Any) -> list[Timeline]: ...


def describe(
    source: Any = None,
    *,
    sample_rate: int | None = None,
    events: PathLike | Iterable[Event] | None = None,
    join: bool = False,
    on_error: OnError | None = None,
    **options: Any,
) -> Timeline | list[Timeline]:
    """Say what happens in recordings, when, and in what order.

    `source` is a media file, a timeline (saved or not), an open binary file, or an array of samples
    (mono, or channels along its shorter axis) with its `sample_rate`. With `events`, a table or a
    list of events stands in for the audio. The other keywords are the command's flags.

    Several sources, or a folder, give a list, and the models are loaded once. With `join`, consecutive
    files are one timeline in it. Input that cannot be read raises EarwitnessError, with the file and
    the cause; among several, it is left out instead if there is an `on_error` to pass that to.
    """
    driver = _driver(options, on_error)
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(path_text(source))  # noqa: PTH112
    if not is_folder and not _is_several(source):
        return _public(_describe_one(driver, _recording(source, sample_rate), events))
    if events is not None:
        raise UsageError("events= goes with one recording")
    sources = [source] if is_folder else source
    recordings: Iterable[Any] = (_recording(each, sample_rate) for each in sources)
    if checked(bool, join, "join"):
        recordings = [paths := list(recordings)]
        if not all(isinstance(each, Path) for each in paths):
            raise UsageError("join= takes files and folders")
    elif driver.settings.recorded_at:
        driver.check_clock(len(recordings := list(recordings)))
    return [_public(each) for given in recordings for each in _describe_several(driver, given, on_error)]


def load(path: PathLike) -> Timeline:
    """A timeline that was saved as JSON."""
    if not is_timeline(saved := _path("path", path)):
        raise UsageError(f"{saved}: load opens a timeline saved as .json; describe listens to a recording")
    return _public(_describe_one(Driver(Settings()), saved, None))


def find(
    query: str,
    sources: Sources,
    *,
    min_confidence: float = 0.0,
    limit: int | None = None,
    cut: PathLike | None = None,
    audio: PathLike | None = None,
    force: bool = False,
    on_error: OnError | None = None,
    **options: Any,
) -> "list[Match]":
    """The moments that answer `query`, such as "dog then man", best first.

    `sources` are timelines, saved or not, output folders, or recordings, which are described with `options`.
    A file that cannot be read is passed to `on_error`; without that it is a warning, or an error if
    nothing could be read.
    """
    from earwitness.search import find as search

    query, least = checked(str, query, "query"), checked(float, min_confidence, "min_confidence")
    if limit is not None and (limit := checked(int, limit, "limit")) < 1:
        raise UsageError(f"limit is 1 or more, not {limit}")
    folder, audio_folder = _optional_path("cut", cut), _optional_path("audio", audio)
    with _archive(sources, options, on_error) as archive:
        found = search.find(query, archive, least, limit)
        if folder:
            from earwitness.search.cut import cut as cut_out

            cut_out(found, archive, folder, audio_folder, force)
    _report(archive.notes, on_error, bool(found.views))
    return found.matches


def tally(
    sources: Sources, *, by: str = "hour", on_error: OnError | None = None, **options: Any
) -> "list[Count]":
    """Each sound's events and seconds by "hour", "day" or "file". The rest is as for `find`."""
    from earwitness.search.tally import Tally

    only, ignore = (comma_separated(options.pop(name, None), name) for name in ("only", "ignore"))
    with _archive(sources, options, on_error) as archive:
        counts = Tally(archive, checked(str, by, "by").lower(), only, ignore)
    _report(archive.notes, on_error, bool(archive.views))
    return list(counts.counts())


def teach(
    sources: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    audio: PathLike | Iterable[PathLike] = (),
    fresh: bool = False,
    force: bool = False,
    encoding: str | None = None,
) -> "Taught":
    """Learn from reviewed timelines, corrected tables, or folders of examples, into the model `output`.

    The model is for `describe(sounds=...)`. It keeps what it was taught before, unless `fresh` is set.
    """
    from earwitness.teaching.teach import teach as learn

    if not (paths := [_path("sources", each) for each in _listed(sources)]):
        raise UsageError("sources: give something to learn from")
    places = [_path("audio", each) for each in _listed(audio)]
    with _in_keywords():
        taught = learn(paths, _path("output", output), places, fresh, force, encoding)
    _report(Notes(warnings=taught.warnings))
    return taught


def _describe_one(driver: Driver, recording: Any, events: Any) -> Described:
    """`recording` is what `_recording` returns."""
    is_path, is_known = isinstance(recording, Path), isinstance(recording, timeline.Timeline)
    if events is None and not is_known:
        if recording is None:
            raise UsageError("give a recording, or events=")
        if is_path:
            return driver.describe(Job(recording, Path(recording.name)))
        return driver.describe_stream(recording)
    if flag := flag_for_audio(driver.settings, wants_scores=False):
        raise UsageError(f"{flag[2:].replace('-', '_')}= needs audio, and this call starts from events")
    if isinstance(events, str | os.PathLike):
        listed = driver.from_table(Path(path_text(events)), [recording] if is_path else [], notes := Notes())
        _report(notes, read_any=False)
        first, *others = listed.values()
        if others:
            raise EarwitnessError(f"{events}: it lists {len(listed)} recordings; give one as the source")
        if recording is None or is_path:
            return first
        events = first.timeline
    if not is_known:
        return driver.from_events(_events(events), recording)
    known = recording if events is None else recording.updated(events=_events(events))
    return Described(driver.pipeline.from_timeline(known), getattr(recording, "_audio", ()))


def _describe_several(driver: Driver, given: Any, on_error: OnError | None) -> Iterator[Described]:
    """`given` is one of several sources, which may be a folder, or else a list of paths to join."""
    notes, join = Notes(), isinstance(given, list)
    if join or isinstance(given, Path):
        for job in driver.jobs(given if join else [given], join, notes):
            _report(notes, on_error, read_any=False)
            if not job.is_skipped and (described := driver.attempt(job, notes)):
                yield described
    else:
        with noting_failure(notes.failures):
            yield _describe_one(driver, given, None)
    _report(notes, on_error, read_any=False)


def _is_intact(audio: Sighting) -> bool:
    return Path(audio.path).is_file() and sight(audio.path, audio).has_id(audio.recording_id)


def _public(described: Described) -> Timeline:
    fields = {name: getattr(described.timeline, name) for name in Timeline.model_fields}
    public = Timeline.model_construct(described.timeline.model_fields_set, **fields)
    public._audio = described.audio
    return public


def _driver(options: dict[str, Any], on_error: object) -> Driver:
    if on_error is not None and not callable(on_error):
        raise UsageError("on_error is a function that takes the error, such as print")
    return Driver(Settings.parse(**options))


def _archive(sources: Any, options: dict[str, Any], on_error: OnError | None) -> "Archive":
    from earwitness.search.archive import Archive

    given = (s if isinstance(s, timeline.Timeline) else _path("sources", s) for s in _listed(sources))
    listed = [s if isinstance(s, Path) else Described(s, getattr(s, "_audio", ())) for s in given]
    return Archive(listed, _driver(options, on_error))


def _report(notes: Notes, on_error: OnError | None = None, read_any: bool = True) -> None:
    """Empties the notes. With no `on_error`, a failure is a warning if anything else could be read."""
    if notes.failures and not read_any and not on_error:
        raise EarwitnessError(notes.failures[0])
    for line in notes.warnings + ([] if on_error else notes.failures):
        warnings.warn(line, stacklevel=3)
    if on_error:
        for line in notes.failures:
            on_error(EarwitnessError(line))
    notes.failures, notes.warnings = [], []


@contextmanager
def _in_keywords() -> Iterator[None]:
    """Makes an error name the keyword, and not the flag."""
    try:
        yield
    except KeptError as error:
        raise KeptError(str(error).replace("--force", "force=True")) from None


def _is_several(source: object) -> bool:
    is_one = isinstance(source, str | bytes | bytearray | timeline.Timeline)
    is_array = hasattr(source, "__array__") and getattr(getattr(source, "dtype", None), "kind", "") != "O"
    return isinstance(source, Iterable) and not (is_one or is_array or hasattr(source, "read"))


def _listed(given: Any) -> list[Any]:
    return list(given) if _is_several(given) else [given]


def _path(name: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or given == "":
        raise UsageError(f"{name}: {given!r:.40} is not a path")
    return Path(path_text(given))


def _optional_path(name: str, given: object) -> Path | None:
    return None if given is None else _path(name, given)


def _recording(source: Any, sample_rate: object) -> Any:
    """The source as a Path, an open binary file, Samples, a timeline or None."""
    if source is None or isinstance(source, timeline.Timeline):
        return source
    if isinstance(source, str | os.PathLike):
        return Path(path_text(source))
    if hasattr(source, "read"):
        if isinstance(source, io.TextIOBase) or getattr(source, "closed", False):
            raise UsageError("a file must be open for reading bytes, as by open(path, 'rb')")
        return source
    if not hasattr(source, "__array__"):
        kinds = "a path, an open binary file, a NumPy array or a timeline"
        raise UsageError(f"a source is {kinds}, not {type(source).__name__}")
    if sample_rate is None:
        raise UsageError("an array of samples needs its sample_rate")
    from earwitness.audio.pieces import Samples

    return Samples(source.__array__(), checked(int, sample_rate, "sample_rate"))


def _events(given: object) -> list[Event]:
    events = checked(list[Event], given.events if isinstance(given, timeline.Timeline) else given, "events")
    for index, event in enumerate(events):
        if not 0 <= event.start <= event.end:
            raise UsageError(f"events.{index}: cannot run from {event.start} to {event.end} s")
    return events
