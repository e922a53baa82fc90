"""A query as people say it: "a door slams after footsteps", "birds without speech"."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from earwitness.errors import UsageError
from earwitness.io.text import one_line
from earwitness.ontology.classes import class_table
from earwitness.ontology.words import SoundWords

REACH_SECONDS = 30.0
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
_JOINT = "|".join(sorted(JOINT_OF, key=len, reverse=True))
_NUMBERS = dict(zip("one two three four five six seven eight nine ten".split(), range(1, 11), strict=True))  # noqa: SIM905
_NUMBERS |= {"a": 1, "an": 1, "fifteen": 15, "twenty": 20, "thirty": 30, "sixty": 60}
_UNITS = {
    "s": 1,
    "sec": 1,
    "second": 1,
    "m": 60,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hr": 3600,
    "hour": 3600,
}
_WITHIN = re.compile(
    rf"\bwithin\s+(?P<half>half\s+)?(?P<number>\d*\.?\d+|\d+:\d\d|{'|'.join(_NUMBERS)})"
    rf"(?:\s*(?P<unit>{'|'.join(_UNITS)})s?\b|(?<=\d)(?=$|,|\s(?:{_JOINT})\b))(?P<of>\s+of\b)?"
)
_OPENING = re.compile(r"^(find |show me )?((the|a|all|any|every) )?(\w+ )?(where|in which) ")
_ADVERBS = re.compile(
    r"(^|\s+)(possibly|either|first|again|twice|repeatedly|several times)( over)?(?=$|[\s,])"
)


@dataclass(frozen=True)
class Sound:
    """`labels` are all that match; `name` says what the words were taken for."""

    name: str
    labels: frozenset[str]

    def __or__(self, other: "Sound") -> "Sound":
        return Sound(f"{self.name} or {other.name}", self.labels | other.labels)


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

    @property
    def sounds(self) -> list[Sound]:
        """Those that a match must hold."""
        return list(
            dict.fromkeys(each for step in self.steps for each in (step.sound, *step.during, *step.near))
        )

    def __str__(self) -> str:
        within = f"within {self.reach:g} s"
        steps = [
            "".join(
                [f"[{step.sound.name}]"]
                + [f" while [{sound.name}]" for sound in step.during]
                + [f" and [{sound.name}] {within}" for sound in step.near]
            )
            for step in self.steps
        ]
        without = f", with no [{self.without.name}] {within}" if self.without else ""
        return f", then {within} ".join(steps) + without


def parse(text: str, words: SoundWords, labels: Collection[str] = ()) -> Query:
    """`labels` are those beyond the class table, whose names may hold "and" or "or"."""
    if len(text) > MOST_CHARACTERS:
        raise UsageError(f"a query has at most {MOST_CHARACTERS} characters")
    plain = " ".join(re.sub("[\u201c\u201d]", '"', one_line(text)).lower().split()).rstrip(".?! ")
    if plain.count('"') == 2 and plain[0] == plain[-1] == '"' and not words.named(plain[1:-1]):
        plain = plain[1:-1]
    plain, reach = _reach(_ADVERBS.sub("", _OPENING.sub("", plain)))
    terms = _terms(plain, words, labels)
    if not terms:
        raise UsageError('say what to find, such as "dog then man"')
    without, backdrop, runs = None, list[Sound](), list[list[Step]]()
    for place, (joint, sound) in enumerate(terms):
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
    return Query(tuple(steps), without, reach)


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


def _terms(text: str, words: SoundWords, labels: Collection[str]) -> list[tuple[str, Sound]]:
    """Each sound with the joint before it. "Or" binds tightest, and is folded into the sound."""
    # A name or a phrase may hold a joint itself: "drawer open or close", "a car goes over a bump".
    phrases = (row[column] for row in class_table().values() for column in ("label", "clause", "gerund"))
    held = {name for name in map(str.lower, (*labels, *phrases)) if name and name in text}
    whole = [name for name in held if re.search(rf",|\b({_JOINT})\b", name) and words.named(name)]
    kept = "".join(rf"|\b{re.escape(name)}(?!\w)" for name in sorted(whole, key=len, reverse=True))
    terms: list[tuple[str, Sound]] = []
    joints: list[str] = []
    pending: list[str] = []

    def close() -> None:
        if name := " ".join(pending).strip('" '):
            joint = next(
                (each for each in ("without", "then", "after", "while", "or", "and") if each in joints), ","
            )
            terms.append((joint if joints or terms else "", _sound(name, words)))
            joints.clear()
        pending.clear()

    for token in re.findall(rf'"[^"]*"{kept}|\b(?:{_JOINT})(?![\w-])|[,;]|[^\s,;]+', text):
        if token in JOINT_OF or token in ",;":
            close()
            joints.append(JOINT_OF.get(token, ","))
        else:
            pending.append(token)
    close()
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


def _sound(text: str, words: SoundWords) -> Sound:
    named, covered = words.named(text), words.covered(text)
    if not named:
        near = " or ".join(f'"{word}"' for word in words.near(text))
        hint = f"did you mean {near}?" if near else "`earwitness classes` lists the sounds"
        raise UsageError(f'no sound is called "{text}"; {hint}')
    whole = {label for label in named if words.covered(label) <= covered}
    broadest = (label for label in sorted(named) if whole.isdisjoint(words.ancestors(label)))
    return Sound(" or ".join(broadest), covered)
