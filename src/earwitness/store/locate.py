"""Where the audio of a timeline is. A file is taken only if its contents are those that were described."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath

from earwitness.errors import EarwitnessError
from earwitness.io.names import NameIndex, stem
from earwitness.io.text import clock
from earwitness.store.catalogue import Entry
from earwitness.store.identity import Sighting
from earwitness.store.inputs import files_under, is_media, name_and_length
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
        found = (filter(is_media, files_under(path)) if path.is_dir() else [path] for path in given)
        self._given = [file for files in found for file in files]
        self._given_names, self._unread = NameIndex(map(str, self._given)), self._given[::-1]
        self._by_id = {sighting.recording_id: sighting for sighting in store.seen.values()}
        self._media_in = cache(lambda at: sorted(p for p in at.glob("[!.]*") if is_media(p) and p.is_file()))

    def audio_of(self, entry: Entry, place: int = 0) -> Sighting:
        """The file of one of the timeline's pieces."""
        piece, other = entry.listing.pieces[place], None
        if not (wanted := piece.recording_id):
            return self._sighting(self._by_name(entry, place))
        for path in self._candidates(entry, place):
            with suppress(EarwitnessError):
                seen = self._sighting(path, entry.sources)
                if seen.recording_id == self._store.aliases[wanted] or seen.has_id(wanted):
                    return seen
                other = other or (path if path.name == Path(piece.name).name else None)
        cause = f"{other} is not the recording that was described" if other else "its recording is not found"
        raise _refusal(entry.path or entry.name, cause, "name the recordings' folder")

    def all_of(self, entry: Entry) -> list[Sighting]:
        """The files for a page to play. Empty unless each piece's file lies where the timeline says."""
        with suppress(EarwitnessError):
            found = [self.audio_of(entry, place) for place in range(len(entry.listing.pieces))]
            stated = (Path(found[0].path).parent / piece.name for piece in entry.listing.pieces)
            if len(found) == 1 or [each.path for each in found] == list(map(os.path.realpath, stated)):
                return found
        return []

    def named(self, name: str, document: Path, seconds: float, last_seen: Sequence[Path] = ()) -> Path:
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
            cause = f"it runs to {clock(seconds)}, and {short} ends before that"
            raise _refusal(document, cause, "name the right recording's folder")
        raise _refusal(document, f"cannot find {PureWindowsPath(name).name}", "name its folder")

    def of_table(self, table: Path) -> Path:
        """For a table that names no file: day.wav for day.txt, day.wav.audacity.txt or "day labels.txt"."""
        for files in self._places(table):
            stems = (stem(file.name) for file in files)
            if fitting := [s for s in stems if re.match(re.escape(s) + r"(?![^\W_])", table.name, re.I)]:
                return _only([file for file in files if stem(file.name) == max(fitting, key=len)], table)
            if len(self._given) == 1:
                return self._given[0]
        raise _refusal(table, "no recording is named like it", "give the recording")

    def _by_name(self, entry: Entry, place: int) -> Path:
        piece = entry.listing.pieces[place]
        name = piece.name if len(entry.listing.pieces) > 1 or entry.held else entry.name or piece.name
        if entry.sources[place:]:
            return Path(entry.sources[place].path)
        beside = [Path(os.path.realpath(Path(entry.path).parent / piece.name))] if entry.path else []
        return self.named(name, Path(entry.path or entry.name), piece.end - piece.offset, beside)

    def _candidates(self, entry: Entry, place: int) -> Iterator[Path]:
        """The files that may hold a piece's audio, the likeliest first, since each has to be read whole."""
        piece = entry.listing.pieces[place]
        own_id = self._store.aliases[piece.recording_id]
        seen = [*entry.sources[place : place + 1], *filter(None, [self._by_id.get(own_id)])]
        yield from (Path(each.path) for each in seen if each.path)
        yield from map(Path, self._given_names.candidates(piece.name))
        if entry.path:
            yield Path(entry.path).parent / piece.name
            for files in self._places(Path(entry.path))[2:]:
                yield from (file for file in files if file.name == Path(piece.name).name)
        while self._unread and own_id not in self._by_id:  # it may have been renamed
            with suppress(EarwitnessError):
                self._sighting(self._unread.pop())
        if renamed := self._by_id.get(self._store.aliases[own_id]):
            yield Path(renamed.path)

    def _sighting(self, path: Path, earlier: Sequence[Sighting] = ()) -> Sighting:
        known = next((each for each in earlier if each.path == os.path.realpath(path)), None)
        seen = self._store.sight(path, known)
        self._by_id[seen.recording_id] = seen  # any timeline of the same audio may now use this file
        return seen

    def _places(self, document: Path, last_seen: Sequence[Path] = ()) -> list[list[Path]]:
        """Groups of files, the likeliest first."""
        folder, written = document.absolute().parent, self._store.written(document)
        # A table that `describe` wrote, and a person then corrected, has its recording in the ledger.
        described = [*last_seen, Path(written.source.path)] if written and written.source else last_seen
        folders = (folder, folder.parent, Path.cwd()) if self._nearby else ()
        return [self._given, list(filter(os.path.isfile, described)), *map(self._media_in, folders)]


def _refusal(document: object, cause: str, advice: str) -> EarwitnessError:
    return EarwitnessError(f"{document}: {cause}; {advice} with --audio")


def _may_last(audio: Path, seconds: float) -> bool:
    stated = name_and_length(audio)[1]
    return not stated or stated * (1 + LENGTH_SLACK_SHARE) + LENGTH_SLACK_SECONDS >= seconds


def _only(paths: list[Path], document: Path) -> Path:
    distinct = list({path.resolve(): path for path in paths}.values())
    if len(distinct) > 1:
        raise _refusal(document, f"its recording may be {distinct[0]} or {distinct[1]}", "choose one")
    return distinct[0]
