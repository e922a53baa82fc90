"""Which name in one table is which in another: `audio/Y7fmOlUlwoNg.wav` is AudioCaps' `7fmOlUlwoNg`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

_ENDINGS = re.compile(
    r"(\.(wave?|w64|rf64|flac|mp[34]|m4[abv]|aac|og[ga]|opus|aif[fc]?|caf|au|wma|amr|webm|mkv|mov|avi"
    r"|json|scores|[tc]sv|txt))+$",
    re.IGNORECASE,
)
_YOUTUBE = re.compile(r"Y?([\w-]{11})(?:_(\d+)(?:\.\d+)?(?:_[\d.]+)?)?")


def match_names(wanted: Sequence[str], given: Sequence[str]) -> dict[str, str]:
    """Pairs in `wanted`'s order. Each looser spelling counts only where it leaves one name on each side."""
    if len(wanted) == len(given) == 1 and "" in (*wanted, *given):
        return {wanted[0]: given[0]}
    alike: list[Callable[[str], str]] = [str, *(partial(_stem, folders=count) for count in (99, 2, 1, 0))]
    rounds = [(key, key) for key in alike] + [
        (_stem, _youtube_id),
        (_youtube_id, _stem),
        (_segment, _segment),
        (_folded, _folded),
    ]
    pairs: dict[str, str] = {}
    for wanted_key, given_key in rounds:
        taken = set(pairs.values())
        ours = _unique((name for name in wanted if name not in pairs), wanted_key)
        theirs = _unique((name for name in given if name not in taken), given_key)
        pairs |= {name: theirs[key] for key, name in ours.items() if key in theirs}
    return {name: pairs[name] for name in wanted if name in pairs}


def _unique(names: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return {spelling: group[0] for spelling, group in groups.items() if len(group) == 1}


def _stem(name: str, folders: int = 0) -> str:
    # A table made for spreadsheets has a quote before a name that begins with a minus.
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name).removeprefix("'"))
    return _ENDINGS.sub("", "/".join(parts[-folders - 1 :]))


def _youtube_id(name: str) -> str:
    found = _YOUTUBE.fullmatch(_stem(name))
    return found[1] if found else name


def _segment(name: str) -> str:
    """A YouTube id with its start, which AudioSet's strong tables give in milliseconds."""
    found = _YOUTUBE.fullmatch(_stem(name))
    return f"{found[1]} {re.sub(r'(?<=.)000$', '', found[2])}" if found and found[2] else name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", _stem(name)).casefold().strip(" .")
