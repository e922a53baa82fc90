"""A query as people say it: "a door slams after footsteps", "loud dog after midnight"."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from earwitness.errors import UsageError
from earwitness.io.text import one_line
from earwitness.ontology.classes import class_table
from earwitness.ontology.words import FILLERS, SoundWords
from earwitness.search.times import TIME_WORDS, When, take_time
from earwitness.timeline import UNIDENTIFIED

REACH_SECONDS = 30.0
LOUD_DBFS, FAINT_DBFS = -25.0, -40.0
MOST_CHARACTERS = 1000
_JOINTS = {
    "then": ("and then", "and after that", "after that", "then", "followed by", "before", "next", "later"),
    "after": ("after", "following", "preceded by"),
    "while": ("at the same time as", "while", "whilst", "during", "when", "as", "with", "over"),
    "without": ("but without", "without", "with no", "and no", "but no", "but not", "and not", "not", "no"),
    "and": ("and", "near"),
    "or": ("or", "nor"),
}
JOINT_OF = {phrase: joint for joint, phrases in _JOINTS.items() for phrase in phrases}
_STRONGEST_FIRST = ("without", "then", "after", "while", "or", "and")  # where joints stand side by side
_JOINT = "|".join(sorted(JOINT_OF, key=len, reverse=True))
_NUMBERS = dict(zip("one two three four five six seven eight nine ten".split(), range(1, 11), strict=True))  # noqa: SIM905
_NUMBERS |= {"a": 1, "an": 1, "fifteen": 15, "twenty": 20, "thirty": 30, "sixty": 60}
_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_UNITS |= {"h": 3600, "hr": 3600, "hour": 3600}
_WITHIN = re.compile(
    rf"\bwithin\s+(?P<half>half\s+)?(?P<number>\d*\.?\d+|\d+:\d\d|{'|'.join(_NUMBERS)})"
    rf"(?:\s*(?P<unit>{'|'.join(_UNITS)})s?\b|(?<=\d)(?=$|,|\s(?:{_JOINT})\b))(?P<of>\s+of\b)?"
)
_OPENING = re.compile(r"^(find |show me )?((the|a|all|any|every) )?(\w+ )?(where|in which) ")
_ADVERBS = re.compile(
    r"(^|\s+)((what is |there is )?possibly|either|first|again|repeatedly|several times( over)?|on and off)"
    r"(?=$|[\s,])"
)
_TIMES = re.compile(rf"\b(?:twice|(?:at least )?(\d+|{'|'.join(_NUMBERS)}) times)$")
_LEVELS = dict.fromkeys(("loud", "loudly", "noisy"), "loud")
_LEVELS |= dict.fromkeys(("faint", "faintly", "quiet", "quietly", "soft", "softly"), "faint")
_LEVEL_LIMITS = {"loud": f" at {LOUD_DBFS:g} dBFS or more", "faint": f" at {FAINT_DBFS:g} dBFS or less"}
_ANY_SOUND = re.compile(
    r"((an?|any|all|some|the|what|happened|was|were|there|heard|(any|every)thing|(sound|noise|event)s?) )*"
)
# Ignoring a negation, a number or a time would answer a different question, so these are refused.
_NEVER_PASSED_OVER = re.compile(
    r"\d|n't|^(no|not|non|none|never|nor|neither|nobody|nothing|except|excepting|excluding|besides|minus"
    r"|unless|without|cannot|(is|are|was|were|do|does|did)nt|but|than|instead|absent|silent|silence|once"
    r"|twice|thrice|single|double|dozen|hundred|thousand|half|eleven|twelve|\w+teen|(twen|for|fif)ty|"
    rf"{TIME_WORDS}|{'|'.join(word for word in _NUMBERS if len(word) > 2)})s?$"
)
_QUOTE = "\ue000"  # with a letter after it, this stands for words in quotes while the rest is read

IsSaid = Callable[[str], bool]


@dataclass(frozen=True)
class Choice:
    """One of the things between "or": the `labels` of a sound, or `words` that are said.

    An event must be of its `level`, loud or faint, be one of `count` within half a minute, and lie beside one
    of each of `together`. The `distant` labels match, but rank after the others.
    """

    labels: frozenset[str] = frozenset()
    level: str = ""
    count: int = 1
    together: tuple[frozenset[str], ...] = ()
    words: str = ""
    distant: frozenset[str] = field(default=frozenset(), compare=False)
    name: str = field(default="", compare=False)


@dataclass(frozen=True)
class Sound:
    """Any of its `choices` matches. `name` says what the words were taken for."""

    name: str
    choices: frozenset[Choice]

    def __or__(self, other: "Sound") -> "Sound":
        return Sound(f"{self.name} or {other.name}", self.choices | other.choices)

    @cached_property
    def labels(self) -> frozenset[str]:
        return frozenset().union(*(choice.labels for choice in self.choices))

    @cached_property
    def has_words(self) -> bool:
        return any(choice.words for choice in self.choices)


@dataclass(frozen=True)
class Step:
    """A sound, those heard `during` it, and those `near` it: within the reach, in any order."""

    sound: Sound
    during: tuple[Sound, ...] = ()
    near: tuple[Sound, ...] = ()


@dataclass(frozen=True)
class Query:
    """`steps` are in time order. `reach` bounds the gap between two, and the distance of `without`."""

    steps: tuple[Step, ...]
    without: Sound | None = None
    reach: float = REACH_SECONDS
    when: When | None = None
    passed_over: tuple[str, ...] = ()

    @property
    def sounds(self) -> list[Sound]:
        """The sounds that a match must hold."""
        return list(dict.fromkeys(s for step in self.steps for s in (step.sound, *step.during, *step.near)))

    def __str__(self) -> str:
        within, steps = f"within {self.reach:g} s", []
        for step in self.steps:
            during = "".join(f" while [{sound.name}]" for sound in step.during)
            near = "".join(f" and [{sound.name}] {within}" for sound in step.near)
            steps.append(f"[{step.sound.name}]{during}{near}")
        without = f", with no [{self.without.name}] {within}" if self.without else ""
        return f", then {within} ".join(steps) + without + (f", {self.when}" if self.when else "")


def parse(
    text: str, words: SoundWords, labels: Collection[str] = (), is_said: IsSaid = lambda _: False
) -> Query:
    """`labels` are those of the timelines, whose names may hold "and" or "or".

    Quotes hold words to look up in the transcripts. If they also spell a sound or a whole query, they mean
    that, unless the words are `is_said` somewhere.
    """
    if len(text) > MOST_CHARACTERS:
        raise UsageError(f"a query has at most {MOST_CHARACTERS} characters")
    plain = " ".join(re.sub("[\u201c\u201d\u201e]", '"', one_line(text)).lower().split()).rstrip(".?! ")
    plain = re.sub(r"(?<!\w)['\u2018](.+?)['\u2019](?!\w)", r'"\1"', plain) if '"' not in plain else plain
    plain = plain.replace("\u2019", "'").replace(_QUOTE, "")
    if plain.count('"') % 2:
        raise UsageError("a quotation mark has no partner")
    if re.fullmatch('"[^"]*"', plain) and not words.named(plain[1:-1]):
        with suppress(UsageError):
            if not (inner := parse(plain[1:-1], words, labels)).passed_over and not is_said(plain[1:-1]):
                return inner
    reader = _Reader(words, labels, is_said)
    plain, reach = _reach(_OPENING.sub("", reader.without_quotes(plain)))
    plain, when = take_time(plain)
    terms = reader.terms(_ADVERBS.sub("", plain.replace(", twice over", " twice")))
    if not (terms or when):
        raise UsageError('say what to find, such as "dog then man"')
    without, backdrop, runs = None, list[Sound](), list[list[Step]]()
    for place, (joint, sound) in enumerate(terms or [("", reader.sound(""))]):
        if joint == "without" or (joint == "and" and place and terms[place - 1][0] == "without"):
            without, terms[place] = without | sound if without else sound, ("without", sound)
        elif not runs and len(terms) > place + 1 and (joint == "while" or (backdrop and joint == "and")):
            backdrop.append(sound)  # "while it rains, a dog barks, then a man speaks"
        elif not runs or joint == "after":
            runs.insert(0, [Step(sound)])
        elif joint == "while":
            runs[0][-1] = replace(runs[0][-1], during=(*runs[0][-1].during, sound))
        elif joint == "and":
            runs[0][-1] = replace(runs[0][-1], near=(*runs[0][-1].near, sound))
        else:
            runs[0].append(Step(sound))
    if not runs:
        raise UsageError('say what to find as well as what to leave out, such as "birds without speech"')
    steps = (replace(step, during=(*step.during, *backdrop)) for run in runs for step in run)
    return Query(tuple(steps), without, reach, when, tuple(dict.fromkeys(reader.passed_over)))


def _reach(text: str) -> tuple[str, float]:
    found = list(_WITHIN.finditer(text))
    if len(found) > 1:
        raise UsageError('a query takes one "within", which holds for all of it')
    rest = _WITHIN.sub(lambda match: " near " if match["of"] else " ", text)
    if re.search(r"\bwithin\b", rest):
        raise UsageError('"within" takes a time, such as "within 10 seconds" or "within 2 minutes"')
    if not found:
        return text, REACH_SECONDS
    minutes, _, number = found[0]["number"].rpartition(":")
    amount = 60 * float(minutes or 0) + float(_NUMBERS.get(number, number))
    return rest, amount * _UNITS[found[0]["unit"] or "s"] / (2 if found[0]["half"] else 1)


class _Reader:
    """Reads the sounds of one query, and notes the words that it has `passed_over`."""

    def __init__(self, words: SoundWords, labels: Collection[str], is_said: IsSaid) -> None:
        self._words, self._labels, self._is_said = words, labels, is_said
        self._hidden: dict[str, str] = {}
        self.passed_over: list[str] = []

    def without_quotes(self, text: str) -> str:
        """Hides what is in quotes, and the names that hold a joint or a time, such as "Tom and Jerry"."""

        def hidden(found: re.Match[str]) -> str:
            self._hidden[token := f"{_QUOTE}{chr(0xE001 + len(self._hidden))}"] = found[0]
            return f" {token} "

        phrases = (row[column] for row in class_table().values() for column in ("label", "clause", "gerund"))
        held = {name for name in map(str.lower, (*self._labels, *phrases)) if name and name in text}
        special = rf",|\d|\b({_JOINT}|{TIME_WORDS})\b"
        whole = [name for name in held if re.search(special, name) and self._words.named(name)]
        names = "".join(rf"|\b{re.escape(name)}(?!\w)" for name in sorted(whole, key=len, reverse=True))
        return " ".join(re.sub(rf'"[^"]*"{names}', hidden, text).split())

    def terms(self, text: str) -> list[tuple[str, Sound]]:
        """Each sound with the joint before it, such as "then". Sounds with "or" between become one."""
        terms, joints = list[tuple[str, Sound]](), list[str]()
        tokens = re.findall(rf"\b(?:{_JOINT})(?![\w'-])|[,;]|[^\s,;]+", text)
        for are_joints, run in groupby(tokens, lambda token: token in JOINT_OF or token in ",;"):
            joint = next((each for each in _STRONGEST_FIRST if each in joints), "," if joints else "")
            joints = [JOINT_OF.get(token, ",") for token in run] if are_joints else []
            if not are_joints:
                terms.append((joint, self.sound(" ".join(self._hidden.get(token, token) for token in run))))
        if terms and set(joints) - {","}:
            raise UsageError(f'the query ends with "{text.split()[-1]}": name a sound after it')
        folded: list[tuple[str, Sound]] = []
        for place, (joint, sound) in enumerate(terms):
            if joint == "," and place:  # it means what its list ends with: "dog, cat or bird"
                ending = next((later for later, _ in terms[place:] if later != ","), "")
                is_opened = all(each in ("after", "while", "and") for each, _ in folded)
                joint = "then" if is_opened or ending not in ("or", "and") else ending
            if joint == "or" and folded:
                folded[-1] = folded[-1][0], folded[-1][1] | sound
            else:
                folded.append((joint, sound))
        return folded

    def sound(self, text: str) -> Sound:
        """What stands between two joints."""
        if quoted := re.fullmatch(r'([^"]*)"([^"]*)"([^"]*)', text):
            before, phrase, after = quoted.groups()
            if not self._words.named(phrase) or self._is_said(phrase):
                around = (before + after).split()
                self._pass_over([word for word in around if not re.match("say|said|words?$", word)], text)
                said = Sound(f'"{phrase}"', frozenset([Choice(words=phrase)]))
                return said | self.sound(phrase) if self._words.knows(phrase) and not around else said
            text = " ".join(text.replace('"', " ").split())
        elif '"' in text:
            raise UsageError(f'put "then", "and" or "or" between the quotations in {text}')
        tokens, level, count = _TIMES.sub("", text).split(), "", 1
        if times := _TIMES.search(text):
            count = int(_NUMBERS.get(times[1], times[1] or 2))
        if not self._words.is_name(text, self._labels):
            level = next((_LEVELS[word] for word in tokens if word in _LEVELS), "")
            tokens = [word for word in tokens if _LEVELS.get(word) != level]
        name, everything = "any sound", frozenset([*self._labels, *class_table(), UNIDENTIFIED])
        choice = Choice(everything, level, count)
        if not _ANY_SOUND.fullmatch("".join(f"{word} " for word in tokens)):
            parts = self._parts(tokens)
            name = " together with ".join(map(self._name, parts))
            main, *others = map(self._words.covered, parts)
            choice = Choice(main, level, count, tuple(others), "", self._words.distant(parts[0]), name)
        times_text = f", {count} times within {REACH_SECONDS:g} s" if count > 1 else ""
        return Sound(name + _LEVEL_LIMITS.get(level, "") + times_text, frozenset([choice]))

    def _parts(self, tokens: list[str]) -> list[str]:
        """The words as one sound or, failing that, as the names that stand among them, the longest first."""
        text = " ".join(tokens)
        is_plain = not any(map(_NEVER_PASSED_OVER.search, tokens))  # "dawn" is not the dawn chorus
        if self._words.is_name(text) or (is_plain and self._words.named(text)):
            return [text]
        parts, rest = list[str](), list[str]()
        while tokens:
            openings = {n: " ".join(tokens[:n]) for n in range(min(len(tokens), 5), 0, -1)}
            names = (n for n in openings if self._words.is_name(openings[n], self._labels, built_in=True))
            length = next(names, 0) if tokens[0] not in ("can", "call", "sound", "noise") else 0
            (parts if length else rest).append(" ".join(tokens[: length or 1]))
            tokens = tokens[length or 1 :]
        self._pass_over(rest, text)
        if not parts:
            near = " or ".join(f'"{word}"' for word in self._words.near(text))
            hint = f"did you mean {near}?" if near else "`earwitness classes` lists the sounds"
            raise UsageError(f'no sound is called "{text}"; {hint}')
        # "A dog barks angrily" names one sound twice, and "a bird, a crow" one within the other.
        covered = {self._words.covered(part): part for part in parts}
        return [part for labels, part in covered.items() if not any(other < labels for other in covered)]

    def _pass_over(self, words: list[str], text: str) -> None:
        for word in words:
            if any(map(_NEVER_PASSED_OVER.search, [word, *word.split("-")])):
                raise UsageError(
                    f'cannot read "{word}" in "{text}": write a negation as "without speech", a count as'
                    ' "dog 3 times", and a time as "after 11 pm" or "on 2 June"'
                )
        self.passed_over += [word for word in words if word not in {*FILLERS, "on", "in", "at", "to"}]

    def _name(self, text: str) -> str:
        """The broadest of the labels that the words mean."""
        named, covered = self._words.named(text), self._words.covered(text)
        whole = {label for label in named if self._words.covered(label) <= covered}
        return " or ".join(label for label in sorted(named) if whole.isdisjoint(self._words.ancestors(label)))
