"""Looks words up in a transcript, whatever their case and punctuation."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, groupby

from earwitness.timeline import UNSPACED_LANGUAGES, Event, Timeline, Word

_PAUSE_SECONDS = 3.0  # words further apart are not one phrase


def letters_of(text: str) -> str:
    """Folds case, and drops punctuation and spaces, so that "well-known" finds "well known". Accents stay."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(letter for letter in folded if unicodedata.category(letter)[0] in "LNM")


def spoken(timeline: Timeline, phrase: str) -> Iterator[Event]:
    """An event for each time that the phrase is said, timed by its words, which are its description."""
    wanted = letters_of(phrase)
    by_channel = sorted(timeline.transcript, key=lambda said: said.channel or 0)
    for _, utterances in groupby(by_channel, lambda said: said.channel) if wanted else ():
        words, is_unspaced = list[Word](), False
        for said in utterances:
            if words and said.start - words[-1].end > _PAUSE_SECONDS:
                words.append(Word(text="\0", start=said.start, end=said.start))
            # A person may have corrected the text, and not the timed words.
            is_timed = letters_of("".join(word.text for word in said.words)) == letters_of(said.text)
            untimed = (Word(text=text, start=said.start, end=said.end) for text in said.text.split())
            words += said.words if is_timed else untimed
            is_unspaced |= said.language in UNSPACED_LANGUAGES
        spellings = ["\0" if word.text == "\0" else letters_of(word.text) for word in words]
        edges = list(accumulate(map(len, spellings), initial=0))
        for found in re.finditer(f"(?={re.escape(wanted)})", "".join(spellings)):
            begin, end = found.start(), found.start() + len(wanted)
            first, last = bisect_right(edges, begin) - 1, bisect_left(edges, end)
            if is_unspaced or (edges[first], edges[last]) == (begin, end):
                text = ("" if is_unspaced else " ").join(word.text for word in words[first:last])
                start, stop = words[first].start, words[last - 1].end
                yield Event(label="speech", start=start, end=stop, description=text)
