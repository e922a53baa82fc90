"""Matching the names in a table to recordings, or to another table's names, in linear time."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from more_itertools import map_reduce

MEDIA_ENDINGS = tuple(
    ".3g2 .3ga .3gp .aac .ac3 .aif .aifc .aiff .al .amr .ape .asf .au .avi .bwf .caf "  # noqa: SIM905
    ".dsf .dts .eac3 .flac .flv .m2ts .m4a .m4b .m4v .mka .mkv .mov .mp2 .mp3 .mp4 .mpeg "
    ".mpg .mts .mxf .oga .ogg .ogv .opus .rf64 .spx .ts .ul .vob .w64 .wav .wave "
    ".weba .webm .wma .wmv .wv".split()
)
_ENDINGS = re.compile(rf"(?i)({'|'.join(map(re.escape, MEDIA_ENDINGS))}|\.(json|scores|[tc]sv|txt))+$")
# An id as downloaders write it: ID, YID, ID_30000 or YID_30.000_40.000.
_YOUTUBE = re.compile(r"Y?([\w-]{11})(?:_(\d+)(?:\.\d+)?(?:_[\d.]+)?)?")
# An id is 64 bits in base 64, so its last character is one of sixteen.
_LAST_OF_YOUTUBE_ID = tuple("AEIMQUYcgkosw048")

_Parts = tuple[str, ...]


def match_names(wanted: Sequence[str], given: Sequence[str]) -> dict[str, str]:
    """Pair two tables' names one to one, in `wanted`'s order; a name with no sure partner is left out.

    Endings, case, spacing and the form of a YouTube id may differ. Folders may differ only where no
    other name on either side could be meant. If each side has one name, "" matches it.
    """
    if len(wanted) == len(given) == 1 and "" in (*wanted, *given):
        return {wanted[0]: given[0]}
    pairs = _match_paths(wanted, given)
    taken = set(pairs.values())
    for key in _LOOSE_KEYS if len(pairs) < min(len(wanted), len(given)) else ():
        theirs = _unique(given, key)
        for spelling, name in _unique(wanted, key).items():
            other = theirs.get(spelling)
            if other and name not in pairs and other not in taken and _same_start(name, other):
                pairs[name] = other
                taken.add(other)
    return {name: pairs[name] for name in wanted if name in pairs}


def match_recordings(recordings: Sequence[Path], listed: Iterable[str]) -> dict[Path, str]:
    """The name that a table lists for each recording. A recording with no sure match is left out.

    Stricter than `match_names`, because a recording's folder is known: mon/Z.WAV is not tue/Z.WAV.
    """
    full = {path: os.path.abspath(path) for path in recordings}  # noqa: PTH100 (keeps links, drops "..")
    paths, names = list(dict.fromkeys(full.values())), list(listed)
    sure, likely = _match_paths(paths, names), match_names(paths, names)
    found = ((path, name) for path, name in full.items() if name in likely)
    return {path: likely[name] for path, name in found if name in sure or _may_be_renamed(path, likely[name])}


class NameIndex:
    """Looks names up one at a time, where several rows may share a file or several files a name."""

    def __init__(self, names: Iterable[str]) -> None:
        keyed = ((key, name) for name in names for key in {_folded_stem(name), _youtube_id(name)})
        self._names = map_reduce(keyed, lambda pair: pair[0], lambda pair: pair[1])

    def candidates(self, name: str, start_seconds: float | None = None) -> list[str]:
        """The names that `name` may stand for, narrowed by its folders and a YouTube segment's start."""
        found = self._names.get(_folded_stem(name)) or self._names.get(_youtube_id(name), [])
        found = [other for other in found if _same_start(name, other)]
        for spell in (_parts, _bare_parts):
            parts = spell(name)
            if ending_alike := [other for other in found if spell(other)[-len(parts) :] == parts]:
                found = ending_alike
                break
        start = f"{start_seconds or 0:.0f}"
        return [other for other in found if _youtube_start(other) == start] or found


def stem(name: str) -> str:
    """A name without its folders and its audio or table endings. Other dots stay: `take.2` is whole."""
    return _bare_parts(name)[-1]


def relative_path(name: str) -> Path | None:
    """A table's name as a path that cannot leave the folder that it is put in."""
    parts = re.split(r"[/\\]", name.replace(":", "").replace("\0", ""))
    kept = [part for part in parts if part.strip(".")]
    return Path(*kept) if kept else None


def _match_paths(wanted: Sequence[str], given: Sequence[str]) -> dict[str, str]:
    """Pair names where one path is a suffix of the other, trying the longest suffixes first."""
    pairs: dict[str, str] = {}
    spellings: list[Callable[[str], _Parts]] = [lambda name: (name,), _parts, _bare_parts, _folded_parts]
    for spell in spellings:
        taken = set(pairs.values())
        ours = {name: spell(name) for name in wanted if name not in pairs}
        theirs = {name: spell(name) for name in given if name not in taken}
        deepest = min(max(map(len, side.values()), default=0) for side in (ours, theirs))
        for depth in range(deepest, 0, -1):
            their_ends = _unique_ends(theirs, depth)
            for end, name in _unique_ends(ours, depth).items():
                if end in their_ends and end in (ours[name], theirs[their_ends[end]]):
                    pairs[name] = their_ends[end]
                    del ours[name], theirs[their_ends[end]]
    return pairs


def _may_be_renamed(recording: Path, name: str) -> bool:
    """Whether a name that is no suffix of the recording's path may still be the recording's, after a move."""
    *folders, _ = _parts(name)
    if name and _folded_stem(name) != _folded_stem(recording.name):
        return _youtube_id(name).endswith(_LAST_OF_YOUTUBE_ID)
    if not folders:
        return True
    if os.path.exists(name):  # noqa: PTH110 (never raises)
        return recording.exists() and recording.samefile(name)
    if os.path.isdir(recording.absolute().parent.parent / folders[-1]):  # noqa: PTH112
        return False
    # An absolute path that does not exist was written on another machine, or before the files moved.
    return bool(PureWindowsPath(name).root) or len(recording.parts) == 1


def _unique(names: Iterable[str], key: Callable[[str], _Parts]) -> dict[_Parts, str]:
    return {spelling: group[0] for spelling, group in map_reduce(names, key).items() if len(group) == 1}


def _unique_ends(paths: Mapping[str, _Parts], depth: int) -> dict[_Parts, str]:
    return _unique((name for name in paths if len(paths[name]) >= depth), lambda name: paths[name][-depth:])


def _parts(name: str) -> _Parts:
    # A table made for spreadsheets has a quote before a name that begins with a minus.
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name).removeprefix("'"))
    return tuple(part for part in parts if part.strip(".")) or ("",)


def _bare_parts(name: str) -> _Parts:
    *folders, last = _parts(name)
    return (*folders, _ENDINGS.sub("", last))


def _folded_parts(name: str) -> _Parts:
    parts = (unicodedata.normalize("NFKC", part).casefold() for part in _bare_parts(name))
    return tuple(" ".join(part.split()).strip(" .") for part in parts)


def _folded_stem(name: str) -> str:
    return _folded_parts(name)[-1]


def _youtube_id(name: str) -> str:
    found = _YOUTUBE.fullmatch(stem(name))
    return found[1] if found else _folded_stem(name)


def _youtube_start(name: str) -> str:
    """A segment's start in seconds, or "". AudioSet's strong tables give it in milliseconds."""
    found = _YOUTUBE.fullmatch(stem(name))
    return re.sub(r"(?<=.)000$", "", found[2]) if found and found[2] else ""


def _same_start(one: str, other: str) -> bool:
    """Whether two names may be one clip: not if they are segments of a video with different starts."""
    return len({_youtube_start(one), _youtube_start(other)} - {""}) < 2


_LOOSE_KEYS: list[Callable[[str], _Parts]] = [
    lambda name: _bare_parts(name)[-3:],
    lambda name: _bare_parts(name)[-2:],
    lambda name: (stem(name),),
    lambda name: (_folded_stem(name),),
    lambda name: (_youtube_id(name), _youtube_start(name)),
    lambda name: (_youtube_id(name),),
]
