"""Which sounds people mean by everyday words: "birds", "barking", "a door slams". Whole words only."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from functools import cache

from more_itertools import map_reduce
from snowballstemmer.english_stemmer import EnglishStemmer

from earwitness.io.tables import label_key
from earwitness.ontology.classes import SoundClass, class_table, lineages, table_classes

FILLERS = {
    *("a", "an", "the", "some", "any", "my", "our", "their", "its", "it", "there", "is", "are", "being"),
    *("someone", "somebody", "something", "person", "heard", "sound", "sounds", "noise", "of", "s"),
}

Stems = frozenset[str]


class SoundWords:
    """The class table, a detector's `classes`, and other `labels`, such as taught sounds."""

    def __init__(self, classes: Sequence[SoundClass] = (), labels: Iterable[str] = ()) -> None:
        own = {sound.label: sound for sound in table_classes()}
        own |= {sound.label: sound for sound in classes if sound.parent or sound.label not in own}
        own |= {label: SoundClass(label) for label in labels if label not in own}
        self._ancestors = lineages(list(own.values()))
        self._by_spelling = map_reduce(own, label_key)
        self._children: dict[str, set[str]] = defaultdict(set)
        for label, broader in self._ancestors.items():
            for name in broader:
                self._children[name].add(label)
        self.named = cache(self._named)

    def knows(self, label: str) -> bool:
        return label in self._ancestors

    def ancestors(self, label: str) -> list[str]:
        return self._ancestors.get(label, [])

    def covered(self, text: str) -> frozenset[str]:
        """The labels named, with their child classes. "car" covers passing cars, but not trucks."""
        named = self.named(text)
        whole = [label for label in named if _is_name(text, label) or named.isdisjoint(self._children[label])]
        return named.union(*(self._children[label] for label in whole))

    def is_name(self, text: str, labels: Collection[str] = (), built_in: bool = False) -> bool:
        """Whether `text` is a whole name. With `built_in`, a class of AudioSet's must be in `labels`."""
        named = (label for label in self.named(text) if _stems(text) in _stem_sets(label))
        return any(not built_in or not _is_audioset(label) or label in labels for label in named)

    def distant(self, text: str) -> frozenset[str]:
        """The child classes that `text` covers but does not fit: a train horn, for "car horn"."""
        named, stems = self.named(text), _stems(text)
        if len(stems) < 2 or any(_is_name(text, label) for label in named):
            return frozenset()
        return frozenset(label for label in self.covered(text) - named if not stems <= _all_stems(label))

    def near(self, text: str, among: Iterable[str] | None = None) -> list[str]:
        """Up to three things that `text` may have meant, of all labels or of those `among`."""
        labels = set(self._ancestors if among is None else among)
        broader = [name for label in sorted(self.named(text)) for name in self._ancestors[label]]
        typed = " ".join(_tokens(text))
        spellings = {word for label in labels for word in _names(label) if word[:1] == typed[:1]}
        # Two swapped letters leave too little of a short word for difflib.
        swapped = sorted(word for word in spellings if sorted(word) == sorted(typed))
        misspelt = [*swapped, *get_close_matches(typed, sorted(spellings), 3, 0.75)]
        in_part = [label for word in _tokens(text) for label in sorted(self.named(word))]
        found = [*filter(labels.__contains__, broader), *misspelt, *filter(labels.__contains__, in_part)]
        return list(dict.fromkeys(found))[:3]

    def words_of(self, label: str) -> list[str]:
        """The words and phrases that find `label`, in lower case, for a page that cannot stem."""
        line = [label, *self.ancestors(label)]
        phrases = {" ".join(_tokens(text)) for name in line for text in (*_names(name), *_phrases(name))}
        phrases |= {word for phrase in phrases for word in phrase.split()}
        phrases |= {form for phrase in phrases for form in _inflected(phrase)}
        return sorted({label.lower(), *(phrase for phrase in phrases if label in self.covered(phrase))})

    def _named(self, text: str) -> frozenset[str]:
        """The labels that `text` names; none if it names nothing.

        A label typed as it is stands for itself. Otherwise the labels with a name or phrase of the same
        words are meant or, failing those, the labels that have all of its words.
        """
        spelt, stems = frozenset(self._by_spelling.get(label_key(text), ())), _stems(text)
        if not all(map(_is_audioset, spelt)) or not stems:
            return spelt
        holding = frozenset(label for label in self._ancestors if stems <= _all_stems(label))
        same = spelt | {label for label in holding if stems in _stem_sets(label)}
        # "A dog" and "dogs" mean what "dog" does, and not AudioSet's "canidae, dogs, wolves" as well.
        if any(_stems(label) == stems and not _is_audioset(label) for label in same):
            same = frozenset(label for label in same if not _is_audioset(label))
        # "Kettle" always includes a user's own "my kettle", even if a built-in class matches too.
        return same | holding.difference(class_table()) if same else holding


def _is_audioset(label: str) -> bool:
    return class_table().get(label, {}).get("vocabulary") == "audioset"


def _is_name(text: str, label: str) -> bool:
    row = class_table().get(label, {})
    return _stems(text) in map(_stems, (label, row.get("noun", ""), row.get("clause", "")))


def _names(label: str) -> list[str]:
    """The label, each of AudioSet's synonyms in it, and its everyday words."""
    words = class_table().get(label, {}).get("words", "").split("|")
    return [name for name in (label, *re.sub(r" \(.*\)", "", label).split(", "), *words) if name]


def _phrases(label: str) -> list[str]:
    row = class_table().get(label, {})
    return [row[column] for column in ("noun", "clause", "gerund") if row.get(column)]


@cache
def _stem_sets(label: str) -> set[Stems]:
    return set(map(_stems, (*_names(label), *_phrases(label))))


@cache
def _all_stems(label: str) -> Stems:
    row = class_table().get(label, {})
    return _stems(f"{row.get('subjects', '')} {row.get('verbs', '')}").union(*_stem_sets(label))


def _tokens(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())


def _stems(text: str) -> Stems:
    words = _tokens(text)
    return frozenset(map(_stem, [word for word in words if word not in FILLERS] or words))


@cache
def _stem(word: str) -> str:
    return EnglishStemmer().stemWord(word)


def _inflected(phrase: str) -> list[str]:
    """Guesses at other forms of the last word. Those that find nothing are dropped."""
    bare = re.sub(r"(ing|s)$", "", phrase)
    bases = {bare, f"{bare}e", re.sub(r"(.)\1$", r"\1", bare)} if phrase.endswith("ing") else {bare}
    roots = {bare, *(base.removesuffix("e") for base in bases)}
    return [*bases, *(f"{base}s" for base in bases), *(root + end for root in roots for end in ("ing", "ed"))]
