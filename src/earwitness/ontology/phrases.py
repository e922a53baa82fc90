"""English for every label: from the class table, or else from its name."""

import re
from dataclasses import dataclass
from functools import lru_cache

from earwitness.ontology.classes import class_table, classes_by_id

DOUBTFUL = 0.5  # under this confidence, a sound is worded with "possibly"
# A name that reads well after "the sound of": it has its own determiner, or is a plural or a gerund.
_STANDS_ALONE = re.compile(r"^(an?|the|my|our|your|his|her|their|\w+['\u2019]s) |(ing|[^su]s)$", re.I)


@dataclass(frozen=True)
class Phrase:
    """The ways to say one sound: "a dog", "a dog barks", "a dog barking".

    `manner` is "steady" for a sound that stays in the background, such as rain, "counted" for one
    that can happen twice, such as a bark, and empty for the rest.
    """

    noun: str
    clause: str
    gerund: str
    manner: str = ""

    @property
    def verb(self) -> str:
        """The gerund's verb, such as "barking"; empty for one such as "a bang"."""
        return ["", *re.findall(r"\w+ing\b", self.gerund)][-1]


def progressive(clause: str, gerund: str) -> str | None:
    """The progressive of "a dog barks" and "a dog barking". None unless the two share their subject."""
    found = re.fullmatch(r"(.+) (\w+)[^|]*\|\1 (\w+ing\b(?! or ).*)", f"{clause}|{gerund}")
    return f"{found[1]} {'is' if re.search('[^s]s$', found[2]) else 'are'} {found[3]}" if found else None


@lru_cache(maxsize=4096)
def phrase(label: str, audioset_id: str | None = None) -> Phrase:
    """The phrase of a label, of the class with the same AudioSet id, or else of the name itself."""
    name = " ".join(label.replace("_", " ").split())
    same_class = [sound.label] if (sound := classes_by_id().get(audioset_id or "")) else []
    synonyms = name.lower().split(", ")  # AudioSet writes "Male speech, man speaking"
    for key in (name, name.lower(), *same_class, *synonyms):
        if row := class_table().get(key):
            return Phrase(row["noun"], row["clause"], row["gerund"], row["manner"])
    return _from_name(name)


def _from_name(name: str) -> Phrase:
    name = re.sub(r" \(.*\)", "", name).split(", ")[0] or "unnamed"
    if name[1:].islower() and not re.match(r"\w+['\u2019]s ", name):
        name = name.lower()
    if _STANDS_ALONE.search(name):
        sound = f"the sound of {name}"
    else:
        article = "an" if name[0].lower() in "aeiou" else "a"
        sound = f"{article} {name}" if name.endswith(("sound", "noise")) else f"{article} {name} sound"
    return Phrase(noun=sound, clause=f"{sound} is heard", gerund=sound)


def noun(label: str) -> str:
    """What to call a sound in a list: "a dog", "rain"."""
    return phrase(label).noun


def listed(parts: list[str]) -> str:
    """The parts as "a", "a and b" or "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."
