"""A recording's files in an output folder: which are missing, and how new ones take the place of old ones."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TextIO

from earwitness.errors import Notes
from earwitness.formats import ENDINGS, PAGE_SOUND
from earwitness.io import writes
from earwitness.store.guard import Guard, KeptError
from earwitness.store.identity import Sighting
from earwitness.store.store import Record, Store, Written

SCORES_COPY = "scores-dir"  # the format of the file that --scores-dir gets
SCORES = frozenset(("scores", SCORES_COPY))
SUBTITLES = frozenset(("srt", "vtt"))
INDEX_NAME = Path("index.html")


@dataclass(frozen=True)
class Destination:
    """Where outputs go, and in which formats. A `name` is a recording's path inside the folder."""

    folder: Path
    formats: tuple[str, ...]
    detail: bool = False
    force: bool = False
    scores_dir: Path | None = None
    subtitles: Path | None = None

    @property
    def wanted(self) -> dict[str, bool]:
        """Each format, with whether it is to have --detail."""
        formats = (*self.formats, SCORES_COPY) if self.scores_dir else self.formats
        return {format: self.detail and format == "text" for format in formats}

    def path(self, name: Path, format: str) -> Path:
        if format == SCORES_COPY and self.scores_dir:
            return self.scores_dir / f"{name.stem}.tsv"
        return self.folder / f"{name}{ENDINGS[format]}"

    def dialogue(self, format: str) -> int | None:
        """The checksum of the dialogue that is merged into this format."""
        return self._dialogue_checksum if format in SUBTITLES else None

    @cached_property
    def _dialogue_checksum(self) -> int | None:
        return writes.checksum(self.subtitles) if self.subtitles else None

    @contextmanager
    def scores_file(self, formats: Iterable[str]) -> Iterator[TextIO | None]:
        """A hidden file to stream frame scores into, if any of the formats holds them."""
        with ExitStack() as stack:
            path = not SCORES.isdisjoint(formats) and stack.enter_context(
                writes.partial_beside(self.folder / "scores")
            )
            yield stack.enter_context(path.open("w", encoding="utf-8", newline="")) if path else None

    def absolute(self) -> Self:
        scores_dir = self.scores_dir and self.scores_dir.absolute()
        subtitles = self.subtitles and self.subtitles.absolute()
        return replace(self, folder=self.folder.absolute(), scores_dir=scores_dir, subtitles=subtitles)


@dataclass(frozen=True)
class Staged:
    """A finished output that waits under a hidden name. `made` is what the ledger will say of it."""

    partial: Path
    made: Written


class Outputs:
    """The files under one name, as the ledger knows them."""

    def __init__(self, destination: Destination, store: Store, name: Path) -> None:
        self._destination, self._store = destination, store
        self.stem, self._name = destination.folder / name, name
        self.record = store.record(self.stem)
        # The scores of a --scores-dir that this run was not given are out of reach.
        formats = [
            f for f in (self.record.outputs if self.record else ()) if f in ENDINGS or f in destination.wanted
        ]
        self._written = {format: made for format in formats if (made := store.written(*self._row(format)))}
        self.existing = {
            format: self.path(format) for format in formats if os.path.lexists(self.path(format))
        }

    def path(self, format: str) -> Path:
        return self._destination.path(self._name, format)

    def missing(self, key: str, timeline: str, keeps_json: bool) -> dict[str, bool]:
        """The formats to write, each with whether it has --detail. `key` and `timeline` are as in a Record.

        Those that earlier runs asked for follow a review too, unless that needs their dialogue or the audio.
        """
        destination = self._destination
        earlier = {
            format: made.detail
            for format, made in self._written.items()
            if format in self.existing and format not in (*SCORES, PAGE_SOUND)
            if made.key == key and made.timeline != timeline and made.dialogue is None
        }

        def is_current(format: str, detail: bool) -> bool:
            made = self._written.get(format)
            if destination.force or not made or format not in self.existing:
                return False
            if format == "html" and PAGE_SOUND in self._written and PAGE_SOUND not in self.existing:
                return False
            wanted = (
                key,
                made.timeline if format in SCORES else timeline,
                detail,
                destination.dialogue(format),
            )
            return (made.key, made.timeline, made.detail, made.dialogue) == wanted

        formats = (earlier | destination.wanted).items()
        return {
            f: detail
            for f, detail in formats
            if not is_current(f, detail) and not (keeps_json and f == "json")
        }

    def commit(
        self, record: Record, staged: dict[str, Staged], guard: Guard, notes: Notes, keeps_json: bool
    ) -> None:
        """Old outputs go, then the ledger is written, then the new outputs get their names.

        So wherever the process is killed, an output that the ledger lists is either current or absent.
        """
        permitted: dict[str, Staged] = {}
        for format in staged.keys() - {PAGE_SOUND}:
            # A page and its sound are replaced together, or not at all.
            together = {
                each: staged[each] for each in (format, PAGE_SOUND * (format == "html")) if each in staged
            }
            try:
                for each, new in together.items():
                    made = self._store.written(*self._row(each))
                    guard.permit(self.path(each), made, self._origin(made, record), new.made.checksums[0])
                permitted |= together
            except KeptError as error:
                notes.failures.append(str(error))
        current = {f for f, made in self._written.items() if made.key == record.key and f in self.existing}
        current -= {PAGE_SOUND} if "html" in permitted else set()
        spared = {*staged, *current, *([PAGE_SOUND] if "html" in staged.keys() - permitted else [])}
        self.remove(self.existing.keys() - spared, guard, notes, keeps_json)
        for format, new in permitted.items():
            writes.delete(self.path(format))
            self._store.put_written(self._row(format)[0], new.made, self._row(format)[1])
        kept = {f for f in self.existing if f in spared or (f == "json" and keeps_json)}
        self._store.put_record(self.stem, record._replace(outputs=tuple(sorted({*permitted, *kept}))))
        self._store.commit()
        for format, new in permitted.items():
            with writes.writing(self.path(format)):
                new.partial.replace(self.path(format))

    def remove(self, formats: Iterable[str], guard: Guard, notes: Notes, keeps_json: bool) -> None:
        """Remove outputs that came from other audio, settings or models.

        What was edited stays, even with --force.
        """
        destination = self._destination
        for format in sorted(formats):
            path, made = self.path(format), self._written.get(format)
            if guard.is_input(path) or (format == "json" and keeps_json):
                continue
            if made and path.is_file() and writes.checksum(path) in made.checksums:
                writes.delete(path)
                if format not in (*destination.wanted, PAGE_SOUND):
                    notes.warnings.append(f"{path}: removed, as it came from other audio, settings or models")
            elif format not in destination.wanted:
                why = "it has been edited" if made else "earwitness has no record of writing it"
                lines = notes.warnings if destination.force else notes.failures
                lines.append(f"{path}: kept, as {why}, but it came from other audio, settings or models")

    def _origin(self, made: Written | None, record: Record) -> Sighting | None:
        """Under a name that is this recording's, its outputs may be replaced wherever it has been since."""
        return made.source if made and made.key else record.sources[0]

    def _row(self, format: str) -> tuple[Path, str]:
        """sed_scores_eval wants nothing else in its folder, so its files are noted under the stem."""
        return (self.stem, format) if format == SCORES_COPY else (self.path(format), "")
