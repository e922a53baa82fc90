"""The order metric: does a caption name the sounds in the order in which they were first heard?

order_precision: of the ordered pairs of sounds that the captions assert, the share confirmed.
order_accuracy: the same, over the pairs that the truth can judge. Chance is at most 0.5.
order_recall: of the pairs that truly follow one another, the share that the captions assert.
"""

import math
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import permutations
from pathlib import Path

from earwitness.captioning.relations import kind_of
from earwitness.timeline import Event

Pair = tuple[str, str]
"""Two sounds of sounds.toml, the earlier first."""

_THEN = (
    r"(?:followed|proceeded|succeeded)|follow(?:ing|s)? by|after (?:which|that|this|a while|a pause)"
    r"|following (?:that|this|which)|(?<!now and )then|next(?! to)|finally|lastly|subsequently|eventually"
    r"|before|precedes?|preceding|prior to|until|(?:ending|ends) (?:with|in)"
    r"|(?:leads?|leading) to|gives way to"
)
_AFTER = r"after|following|follows|preceded by"
_CONNECTIVE = re.compile(rf"\b(?:(?P<then>{_THEN})|(?P<after>{_AFTER})|(?P<during>while|whilst|as|when))\b")
# "A man speaks and a dog barks afterwards" is read as "a man speaks then a dog barks".
_TRAILING_THEN = re.compile(
    r"(?:^|,|\band\b)((?:(?!\band\b)[^,])*?)"
    r"\b(?:afterwards?|later|thereafter|(?:at|in|near) the end\b|(?:follows?|following|after|next)\s*(?=,|$))"
)
_OPENING_CLAUSE = re.compile(
    r"^\s*(after|following|before)\b(?! (?:which|that|this|a while|a pause)\b)([^,]*),(.*)"
)
_PHRASE_BREAK = re.compile(r",|\b(?:and|with|over|along|alongside|amid|during)\b")
SAME_ONSET_SECONDS = 0.1

Judge = Callable[[Pair], bool | None]
"""Whether a pair is in the right order; None where the truth does not say."""


def related(one: str, other: str) -> bool:
    """Whether they are the same sound, or one is a child class of the other."""
    return is_kind_of(one, other) or is_kind_of(other, one)


def is_kind_of(sound: str, broader: str) -> bool:
    return f"{sound}/".startswith(f"{broader}/")


def named_sounds(text: str) -> list[str]:
    """The sounds in a label or a clause, without a parent class whose child is named too."""
    sounds: list[str] = []
    people: list[str] = []
    for phrase in _PHRASE_BREAK.split(text.lower()):
        found = list(_mentions(phrase))
        people += [sound for role, sound in found if role == "people"]
        named = [s for role, s in found if role == "sources"] or [s for role, s in found if role == "noises"]
        if named:
            sounds += named + (people if "speech" in named else [])
            people = []
    sounds = list(dict.fromkeys(sounds + people))
    return [s for s in sounds if not any(other != s and is_kind_of(other, s) for other in sounds)]


def asserted_pairs(caption: str) -> set[Pair]:
    """The pairs of unrelated sounds that the caption puts in order. A sound counts where it is first heard.

    A clause after "while" or "as" may have begun at any time, so nothing is put before it.
    """
    pairs: set[Pair] = set()
    heard: list[str] = []
    earlier: list[str] = []
    for sentence in re.split(r"[.!?;]+(?:\s|$)", caption.lower()):
        stages = _stages(sentence)
        if any(stages[0]):  # It does not open with "then", so it is not tied to what came before.
            earlier = []
        for main, meanwhile in stages:
            new = [sound for sound in main if not any(is_kind_of(old, sound) for old in heard)]
            pairs |= {(first, second) for first in earlier for second in new if not related(first, second)}
            earlier += new + [sound for sound in meanwhile if sound not in heard]
            heard += main + meanwhile
    return pairs


def _stages(sentence: str) -> list[tuple[list[str], list[str]]]:
    """The sentence's stages in the order of time: the sounds of each, and those that go on meanwhile."""
    if opening := _OPENING_CLAUSE.match(sentence):
        word, clause, rest = opening.groups()
        sentence = f"{rest} then {clause}" if word == "before" else f"{clause} then {rest}"
    sentence = _TRAILING_THEN.sub(r" then \1 ", sentence)
    stages: list[tuple[list[str], list[str]]] = [([], [])]
    place, kind, start = 0, None, 0
    for connective in [*_CONNECTIVE.finditer(sentence), None]:
        if kind in ("then", "after"):
            place = len(stages) if kind == "then" else place
            stages.insert(place, ([], []))
        clause = sentence[start : connective.start() if connective else None]
        stages[place][kind == "during"].extend(named_sounds(clause))
        if connective:
            kind, start = connective.lastgroup, connective.end()
    return stages


def _mentions(phrase: str) -> Iterator[tuple[str, str]]:
    words, vocabulary = re.findall(r"[a-z]+", phrase), _vocabulary()
    while words:
        length = next((n for n in (3, 2) if "_".join(words[:n]) in vocabulary), 1)
        if entry := vocabulary.get("_".join(words[:length])):
            yield entry
        words = words[length:]


@cache
def _vocabulary() -> dict[str, tuple[str, str]]:
    """Each form of each word, with its role and its sound. A listed word beats another's inflection."""
    roles = tomllib.loads(Path(__file__).with_name("sounds.toml").read_text(encoding="utf-8"))
    entries = {(role, sound): words for role, sounds in roles.items() for sound, words in sounds.items()}
    listed = {word: entry for entry, words in entries.items() for word in words.split()}
    return {form: entry for word, entry in listed.items() for form in _inflections(word)} | listed


def _inflections(word: str) -> list[str]:
    if word.endswith("e"):
        return [word + "s", word + "d", word[:-1] + "ing"]
    stem = word + word[-1] if re.search(r"(?<![aeiou])[aeiou][bdgmnprtv]$", word) else word
    forms = [word + "s", word + "es" if word[-1] in "hsz" else word, stem + "ed", stem + "ing"]
    if word.endswith("y"):
        return [*forms, word[:-1] + "ies", word[:-1] + "ied"]
    return forms + ([word + "ed", word + "ing"] if len(word) > 4 else [])  # hammering, but not caring


def order_against_events(candidates: Sequence[str], events: Sequence[Sequence[Event]]) -> dict[str, float]:
    """Score each caption against its clip's timed events, whose labels may be any English names."""
    return _scores(candidates, map(_truth_of_events, events))


def order_against_captions(
    candidates: Sequence[str], references: Iterable[Sequence[str]]
) -> dict[str, float]:
    """Score each caption against the order that most of its references give."""
    return _scores(candidates, map(_truth_of_captions, references))


def _truth_of_events(events: Sequence[Event]) -> tuple[Judge, set[Pair]]:
    first: dict[str, Event] = {}
    for event in sorted(events, key=lambda event: (event.start, -event.end)):
        for sound in named_sounds(event.label):
            first.setdefault(sound, event)

    def find(sound: str) -> str | None:
        children = [known for known in first if is_kind_of(known, sound)]
        return next(iter(children or [known for known in first if is_kind_of(sound, known)]), None)

    def starts_later(earlier: str, later: str) -> bool:
        return first[later].start - first[earlier].start > SAME_ONSET_SECONDS

    def judge(pair: Pair) -> bool | None:
        earlier, later = map(find, pair)
        return starts_later(earlier, later) if earlier and later and earlier != later else None

    ordered = (pair for pair in permutations(first, 2) if not related(*pair) and starts_later(*pair))
    return judge, {(a, b) for a, b in ordered if kind_of(first[a], first[b]) == "sequential"}


def _truth_of_captions(references: Sequence[str]) -> tuple[Judge, set[Pair]]:
    votes = Counter(pair for caption in references for pair in asserted_pairs(caption))

    def judge(pair: Pair) -> bool | None:
        margin = sum(n * (_same(other, pair) - _same(other, pair[::-1])) for other, n in votes.items())
        return margin > 0 if margin else None

    distinct: set[Pair] = set()
    for pair, _ in sorted(votes.items(), key=lambda item: (-item[1], item[0])):
        if judge(pair) and not any(_same(pair, other) for other in distinct):
            distinct.add(pair)
    return judge, distinct


def _same(one: Pair, other: Pair) -> bool:
    return related(one[0], other[0]) and related(one[1], other[1])


def _scores(candidates: Sequence[str], truths: Iterable[tuple[Judge, set[Pair]]]) -> dict[str, float]:
    verdicts: Counter[bool | None] = Counter()
    recalled = true = 0
    for caption, (judge, true_pairs) in zip(candidates, truths, strict=True):
        asserted = {pair: judge(pair) for pair in asserted_pairs(caption)}
        verdicts.update(asserted.values())
        confirmed = [pair for pair, right in asserted.items() if right]
        recalled += sum(any(_same(pair, own) for own in confirmed) for pair in true_pairs)
        true += len(true_pairs)
    judged = verdicts[True] + verdicts[False]
    precision, recall = verdicts[True] / max(1, verdicts.total()), recalled / max(1, true)
    return {
        "order_precision": precision,
        "order_recall": recall,
        "order_f1": 2 * precision * recall / (precision + recall) if recalled else 0.0,
        "order_accuracy": verdicts[True] / judged if judged else math.nan,
        "order_asserted": verdicts.total(),
        "order_judged": judged,
        "order_true": true,
    }
