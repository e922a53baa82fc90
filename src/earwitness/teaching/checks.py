"""How well what was taught holds on examples and reviewed events that were held out."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.detection.frames import Frames
from earwitness.detection.segment import segment
from earwitness.ontology.classes import SoundClass
from earwitness.teaching.detector import TaughtDetector
from earwitness.teaching.learning import Learner, Shot, built_in_detector, sounds_of
from earwitness.teaching.matching import Template, match
from earwitness.teaching.reviews import Verdict, is_kind_of
from earwitness.timeline import Event

MOST_CHECKED = 30
FOLDS = 5


def events_with(templates: Sequence[Template], frames: Frames) -> list[Event]:
    """What the built-in detector finds with these templates, in audio whose frames are already computed."""
    detector = TaughtDetector(built_in_detector(), templates, "")
    return [
        event for state in segment(detector.rescored([frames]), detector.classes) for event in state.closed
    ]


@dataclass(frozen=True)
class Errors:
    missed: int = 0
    false: int = 0


def is_heard(shot: Shot, verdict: Verdict, templates: Sequence[Template]) -> bool:
    """Whether the verdict's label is detected in its span, given these templates."""
    events = events_with(templates, shot.frames)
    return any(is_kind_of(event.label, shot.label) and event.overlap(verdict.heard) > 0 for event in events)


def cross_validate(
    learner: Learner, keys: Collection[object], earlier: Sequence[Template]
) -> tuple[Errors, Errors]:
    """The errors on the verdicts with these `keys`, before and after teaching.

    Before is with the `earlier` templates. After is with templates learnt from the other folds.
    """
    before, after = dict[object, bool](), dict[object, bool]()
    ordered = sorted(keys, key=repr)
    for fold in (set(ordered[first::FOLDS]) for first in range(min(FOLDS, len(ordered)))):
        held = [(shot, shot.verdict) for shot in learner.shots if shot.verdict and shot.verdict.key in fold]
        # A relabelled event is two verdicts on one sound, and neither may teach the other.
        rest = [s for s in learner.shots if not (s.verdict and any(s.verdict.meets(v) for _, v in held))]
        for wrong, templates in ((before, earlier), (after, learner.templates(rest))):
            wrong |= {v.key: v.present for shot, v in held if is_heard(shot, v, templates) != v.present}
    missed_before, missed_after = sum(before.values()), sum(after.values())
    return Errors(missed_before, len(before) - missed_before), Errors(missed_after, len(after) - missed_after)


def leave_one_out(learner: Learner, warnings: list[str]) -> dict[str, list[bool]]:
    """For each sound, whether each example gets its label and no other when it is left out of teaching."""
    sounds = sounds_of(shot for shot in learner.shots if not shot.verdict)
    templates = [learner.templates_of(sound, learner.shots) for sound in sounds]
    recognised: dict[str, list[bool]] = defaultdict(list, {sound[0].label: [] for sound in sounds})
    for own, sound in enumerate(sounds):
        label = sound[0].label
        if len(sound) < 3:
            warnings.append(f"{label}: three examples or more are far more reliable")
        for shot in sound[: MOST_CHECKED if len(sound) > 1 else 0]:
            trial = learner.templates_of([other for other in sound if other is not shot], learner.shots)
            trial += [template for other, some in enumerate(templates) if other != own for template in some]
            peaks = match(trial, shot.views[0].points).max(axis=0)
            found = sorted({str(trial[place].label) for place in np.flatnonzero(peaks >= SoundClass.high)})
            recognised[label].append(found == [label])
            if mistaken := [other for other in found if other != label]:
                warnings.append(f'{shot.name}: sounds like "{mistaken[0]}"; is it in the right folder?')
            elif not found:
                warnings.append(f'{shot.name}: unlike the other examples of "{label}"')
    return recognised
