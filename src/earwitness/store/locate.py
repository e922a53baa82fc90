"""Where the audio of a timeline is. A file is taken only if its contents are those that were described."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath

from earwitness.errors import EarwitnessError
from earwitness.io.names import NameIndex, stem
from earwitness.io.text import clock
from earwitness.store.catalogue import Entry
from earwitness.store.identity import LEGACY_PREFIX, Sighting, legacy_id
from earwitness.store.inputs import files_under, is_media, name_and_length
from earwitness.store.listing import Piece
from earwitness.store.store import Store

# A container's stated length is only roughly that of its audio.
LENGTH_SLACK_SECONDS, LENGTH_SLACK_SHARE = 1.0, 0.02


class Locator:
    """Looks among the `given` files and folders, where the audio was last seen, and beside the timeline.

    With `nearby`, it also looks in the folder above and the working folder.
    """

    def __init__(self, store: Store, given: Sequence[Path] = (), nearby: bool = False) -> None:
        if missing := next((path for path in given if not path.exists()), None):
            raise EarwitnessError(f"{missing}: no such file or folder")
        self._store, self._nearby = store, nearby
        self._given = [
            file
            for path in given
            for file in (filter(is_media, files_under(path)) if path.is_dir() else [path])
        ]
        self._unread = self._given[::-1]
        self._seen: dict[str, Sighting] = {}
        self._by_id: dict[str, Sighting] = {}
        self._near: dict[Path, list[Path]] = {}

    def remember(self, sighting: Sighting) -> None:
        """Spares reading the file again, and offers it to any timeline of the same audio."""
        self._seen[sighting.path] = self._by_id[sighting.recording_id] = sighting

    def audio_of(self, entry: Entry, place: int = 0) -> Sighting:
        """The file of one of the timeline's pieces."""
        piece, other = entry.listing.pieces[place], None
        if not piece.recording_id:
            return self._sighting(self._by_name(entry, place))
        for path in self._candidates(entry, place):
            with suppress(EarwitnessError):
                if self._holds(seen := self._sighting(path, entry.sources), piece):
                    return seen
                other = other or (path if path.name == Path(piece.name).name else None)
        cause = f"{other} is not the recording that was described" if other else "its recording is not found"
        raise EarwitnessError(
            f"{entry.path or entry.name}: {cause}; name the recordings' folder with --audio"
        )

    def all_of(self, entry: Entry) -> list[Sighting]:
        """The files that a page can play: every piece's, each where the timeline says it lies.

        Or else none.
        """
        with suppress(EarwitnessError):
            found = [self.audio_of(entry, place) for place in range(len(entry.listing.pieces))]
            stated = (Path(found[0].path).parent / piece.name for piece in entry.listing.pieces)
            if len(found) == 1 or [each.path for each in found] == list(map(os.path.realpath, stated)):
                return found
        return []

    def named(self, name: str, document: Path, seconds: float, last_seen: Sequence[Sighting] = ()) -> Path:
        """For a table, or a timeline with no id: the one recording of that name that lasts `seconds`."""
        short = None
        for files in self._places(document, last_seen):
            paths = [Path(path) for path in NameIndex(map(os.path.abspath, files)).candidates(name)]
            if fitting := [path for path in paths if _may_last(path, seconds)]:
                return _only(fitting, document)
            short = short or next(iter(paths), None)
        if self._nearby and os.path.isfile(name) and _may_last(Path(name), seconds):  # noqa: PTH113
            return Path(name)
        if short:
            raise EarwitnessError(
                f"{document}: it runs to {clock(seconds)}, and {short} ends before that; "
                "name the right recording's folder with --audio"
            )
        raise EarwitnessError(
            f"{document}: cannot find {PureWindowsPath(name).name}; name its folder with --audio"
        )

    def of_table(self, table: Path) -> Path:
        """For a table that names no file: day.wav for day.txt, day.wav.audacity.txt or "day labels.txt"."""
        for files in self._places(table, ()):
            stems = {
                file: own
                for file in files
                if re.match(re.escape(own := stem(file.name)) + r"(?![^\W_])", table.name, re.IGNORECASE)
            }
            if stems:
                return _only([f for f, own in stems.items() if own == max(stems.values(), key=len)], table)
            if len(self._given) == 1:
                return self._given[0]
        raise EarwitnessError(f"{table}: no recording is named like it; give the recording with --audio")

    def _by_name(self, entry: Entry, place: int) -> Path:
        piece = entry.listing.pieces[place]
        name = piece.name if len(entry.listing.pieces) > 1 or entry.held else entry.name or piece.name
        if entry.sources[place:]:
            return Path(entry.sources[place].path)
        if not entry.path:
            return self.named(name, Path(entry.name), piece.end - piece.offset)
        beside = Sighting(os.path.realpath(Path(entry.path).parent / piece.name), "", "")
        return self.named(name, Path(entry.path), piece.end - piece.offset, [beside])

    def _candidates(self, entry: Entry, place: int) -> Iterator[Path]:
        """The likeliest first, as each that is new costs reading it through."""
        piece = entry.listing.pieces[place]
        own_id = self._store.aliases.get(piece.recording_id or "", piece.recording_id or "")
        seen = [*entry.sources[place : place + 1], *filter(None, [self._by_id.get(own_id)])]
        yield from (Path(each.path) for each in seen if each.path)
        yield from map(Path, self._given_names.candidates(piece.name))
        if entry.path:
            yield Path(entry.path).parent / piece.name
            for files in self._places(Path(entry.path), ())[2:]:
                yield from (file for file in files if file.name == Path(piece.name).name)
        while self._unread and own_id not in self._by_id:  # it may have been renamed
            with suppress(EarwitnessError):
                self._sighting(self._unread.pop())
        if renamed := self._by_id.get(self._store.aliases.get(own_id, own_id)):
            yield Path(renamed.path)

    @cached_property
    def _given_names(self) -> NameIndex:
        return NameIndex(map(str, self._given))

    def _sighting(self, path: Path, earlier: Sequence[Sighting] = ()) -> Sighting:
        location = os.path.realpath(path)
        known = self._seen.get(location) or next((each for each in earlier if each.path == location), None)
        self.remember(seen := self._store.sight(path, known))
        return seen

    def _holds(self, seen: Sighting, piece: Piece) -> bool:
        wanted = piece.recording_id or ""
        if seen.recording_id in (wanted, self._store.aliases.get(wanted)):
            return True
        return wanted.startswith(LEGACY_PREFIX) and wanted == legacy_id(seen.path)

    def _places(self, document: Path, last_seen: Sequence[Sighting]) -> list[list[Path]]:
        """Groups of files, the likeliest first."""
        folder = document.absolute().parent
        # A table that `describe` wrote, and a person then corrected, has its recording in the ledger.
        written = self._store.written(document)
        seen = [*last_seen, *filter(None, [written and written.source])]
        folders = (folder, folder.parent, Path.cwd()) if self._nearby else ()
        for each in set(folders) - self._near.keys():
            self._near[each] = sorted(
                path for path in each.glob("[!.]*") if is_media(path) and path.is_file()
            )
        described = [Path(each.path) for each in seen if os.path.isfile(each.path)]  # noqa: PTH113
        return [self._given, described, *(self._near[each] for each in folders)]


def _may_last(audio: Path, seconds: float) -> bool:
    stated = name_and_length(audio)[1]
    return not stated or stated * (1 + LENGTH_SLACK_SHARE) + LENGTH_SLACK_SECONDS >= seconds


def _only(paths: list[Path], document: Path) -> Path:
    distinct = list({path.resolve(): path for path in paths}.values())
    if len(distinct) > 1:
        raise EarwitnessError(
            f"{document}: its recording may be {distinct[0]} or {distinct[1]}; choose one with --audio"
        )
    return distinct[0]
