"""The ways to reword the rules' sentence without changing what it claims. A network chooses among them.

Each sound may take another subject or verb from the class table, and each joining word another of the same
meaning. The sounds, their order, their counts and every "possibly" stay, so no weights can make one false.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import product
from typing import Any

from earwitness.captioning.beam_search import END, UNKNOWN, Words
from earwitness.captioning.passages import Passage
from earwitness.captioning.rules import narrate
from earwitness.ontology.classes import class_table
from earwitness.ontology.phrases import Phrase, progressive, sentence

_LASTING_SECONDS, _UNBROKEN_SECONDS = 2.0, 8.0
_UNREAD = ("possibly", "next", "later")  # People's captions lack these, so the network is not shown them.

Trie = dict[int | None, Any]
"""From a word's id to the trie of what may follow it. None leads to the text, where a wording is whole."""


class Paraphraser:
    """Spells the rewordings of a passage in the `ids` of one network's vocabulary."""

    def __init__(self, ids: Mapping[str, int], *, with_progressives: bool = True) -> None:
        self._ids, self._with_progressives = ids, with_progressives
        self._trie = lru_cache(4096)(self._build)

    def pieces(self, passage: Passage) -> list[Trie]:
        """One trie for each sound, with the words that lead up to it, and one for the sentence's end."""
        *sounds, (ending,) = _alternatives(passage, self._with_progressives)
        return [*map(self._trie, sounds), self._trie((ending,), END)]

    def _build(self, texts: tuple[str, ...], *last: int) -> Trie:
        root: Trie = {}
        for text in texts:
            node, words = root, re.findall(r"\w+", text.lower())
            for word in [*(self._ids.get(word, UNKNOWN) for word in words if word not in _UNREAD), *last]:
                node = node.setdefault(word, {})
            node.setdefault(None, text)
        return root


def follow(pieces: list[Trie], words: Words) -> tuple[list[int], str]:
    """The words that may come after `words` and, once they end in END, their sentence."""
    (node, *later), text = pieces, ""
    for word in words:
        while word not in node:
            node, text = later.pop(0), text + node[None]
        node = node[word]
    choices, text = dict(node), text + node.get(None, "")
    while None in node and later:
        choices |= (node := later.pop(0))
    return [word for word in choices if word is not None], sentence(text)


def _alternatives(passage: Passage, with_progressives: bool) -> Iterator[tuple[str, ...]]:
    """The rules' sentence, cut after each sound. Each piece comes with the texts that may stand for it."""
    mentions, text = passage.outline.mentions, narrate(passage)
    by_name = {name: one for one in mentions for name in (one.phrase.gerund, one.phrase.clause)}
    names = "|".join(map(re.escape, sorted(by_name, key=len, reverse=True))) or "(?!)"
    rest = text[0].lower() + text[1:-1]
    # In "an engine idles and revs" one clause lends its subject to another, and so must stay as it is.
    phrases = [mention.phrase for mention in mentions]
    merged = (phrase for phrase in phrases if phrase.clause not in rest and phrase.gerund not in rest)
    lent = {word for phrase in merged for word in phrase.clause.split()} - {"a", "an"}
    while found := re.search(rf"(, then |(?<!,) while |(?<!,) as |)\b({names})\b", rest):
        (joint, name), before, rest = found.groups(), rest[: found.start()], rest[found.end() :]
        if lent.intersection(name.split()):
            yield (before + joint + name,)
            continue
        mention, is_behind = by_name[name], joint in (" while ", " as ")
        clauses, progressives, gerunds = wordings(mention.label, mention.phrase)
        has_adverb = not re.match(r"$|,| and | while | as ", rest)
        if with_progressives and mention.seconds >= _LASTING_SECONDS and not has_adverb:
            clauses += progressives
        forms = {joint: clauses if name == mention.phrase.clause else gerunds}
        # A noun phrase reads well only where no further clause hangs on it.
        is_last = re.fullmatch(r"[^,]*", rest) and not re.search(r"\b(while|as|and)\b", rest)
        if is_behind:
            forms |= {" while ": clauses, " as ": clauses} | ({" with ": gerunds} if is_last else {})
            # "And" would present a sound that was there before as new, or lengthen a list.
            if mention.events[0].start >= passage.start and " and " not in text:
                forms[" and "] = clauses
        elif joint == ", then " and is_last:
            forms[", followed by "] = gerunds
        endings = [""]
        if not has_adverb and len(passage.events) == 1 and mention.seconds >= _UNBROKEN_SECONDS:
            endings.append(" continuously")
        if not has_adverb and is_behind and mention.phrase.manner == "steady":
            endings.append(" in the background")
        yield tuple(before + link + way + end for link in forms for way in forms[link] for end in endings)
    yield (rest,)


@lru_cache(maxsize=4096)
def wordings(label: str, phrase: Phrase) -> tuple[tuple[str, ...], ...]:
    """A sound's clauses ("a dog barks"), progressive clauses ("a dog is barking") and gerunds."""
    row, pairs = class_table().get(label, {}), [(phrase.clause, phrase.gerund)]
    subjects, verbs = (row.get(column, "").split("|") for column in ("subjects", "verbs"))
    for subject, predicate in product(filter(None, subjects), filter(None, verbs)):
        verb, space, rest = predicate.partition(" ")
        is_plural = re.fullmatch(r"(?!an? ).*([^s]s|people|children)", subject)
        singular = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(ss|sh|ch|zz|^go)$", r"\1e", verb)) + "s"
        participle = re.sub(r"^([^aeiou]+[aeiou])([bdgmnptv])$", r"\1\2\2", verb).removesuffix("e") + "ing"
        forms = verb if is_plural else singular, participle
        clause, gerund = (f"{subject} {form}{space}{rest}" for form in forms)
        pairs += [(clause, gerund)] * (verb != "occur")
    clauses, gerunds = zip(*pairs, strict=True)
    return clauses, tuple(filter(None, map(progressive, clauses, gerunds))), gerunds
