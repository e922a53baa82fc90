"""A recording's files in an output folder: where they go, which exist, and which have to be written."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

from earwitness.formats import ENDINGS, PAGE_SOUND
from earwitness.io import writes
from earwitness.store.store import Store, Written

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

    @cached_property
    def dialogue(self) -> dict[str, int]:
        """The checksum of the dialogue file, for each format that it is merged into."""
        return dict.fromkeys(SUBTITLES, writes.checksum(self.subtitles)) if self.subtitles else {}

    def path(self, name: Path, format: str) -> Path:
        if format == SCORES_COPY and self.scores_dir:
            return self.scores_dir / f"{name.stem}.tsv"
        return self.folder / f"{name}{ENDINGS[format]}"

    @contextmanager
    def scores_file(self, formats: Iterable[str]) -> Iterator[TextIO | None]:
        """A hidden file to stream frame scores into, if any of the formats holds them."""
        with ExitStack() as stack:
            if SCORES.isdisjoint(formats):
                yield None
            else:
                path = stack.enter_context(writes.partial_beside(self.folder / "scores"))
                yield stack.enter_context(path.open("w", encoding="utf-8", newline=""))


class Outputs:
    """The files under one name. `written` has the ledger's row for each format, and `existing` its path."""

    def __init__(self, destination: Destination, store: Store, name: Path) -> None:
        self.destination, self.name, self.stem = destination, name, destination.folder / name
        self.record, self.json = store.record(self.stem), self.path("json")
        # The scores of a --scores-dir that this run was not given are out of reach.
        formats = [f for f in self.record.outputs if f in ENDINGS | destination.wanted] if self.record else []
        self.written = {format: made for format in formats if (made := store.written(*self.row(format)))}
        self.existing = {format: path for format in formats if os.path.lexists(path := self.path(format))}

    def path(self, format: str) -> Path:
        return self.destination.path(self.name, format)

    def row(self, format: str) -> tuple[Path, str]:
        """Its path and slot in the ledger. A --scores-dir may hold no ledger, so its files go by the stem."""
        return (self.stem, format) if format == SCORES_COPY else (self.path(format), "")

    def missing(self, key: str, timeline: str, keeps_json: bool) -> dict[str, Written]:
        """The formats to write, each with its future row. `key` and `timeline` are as in a Record.

        Formats that earlier runs asked for follow a review too, unless they need their dialogue or the audio.
        """
        present = {format: made for format, made in self.written.items() if format in self.existing}
        due = {name: made for name, made in present.items() if made.key == key and made.timeline != timeline}
        formats = [format for format in due if format not in (*SCORES, PAGE_SOUND)]
        wanted = {format: due[format].detail for format in formats if due[format].dialogue is None}
        if PAGE_SOUND in self.written.keys() - present:
            present.pop("html", None)
        missing = {}
        for format, detail in (wanted | self.destination.wanted).items():
            new = Written(None, [], key, timeline, detail, self.destination.dialogue.get(format))
            old = None if self.destination.force else present.get(format)
            if old and format in SCORES:  # a review does not change the scores
                old = old._replace(timeline=timeline)
            if not (old and old[2:] == new[2:]) and not (keeps_json and format == "json"):
                missing[format] = new
        return missing
