"""How well a hierarchy does on annotated recordings."""

from collections.abc import Iterable, Sequence
from itertools import product
from statistics import fmean, mode
from typing import NamedTuple

from more_itertools import map_reduce

from earwitness.activities.recognise import Recogniser, Structure
from earwitness.metrics.captions import caption_scores
from earwitness.metrics.classes import activity_error_rate
from earwitness.metrics.events import detection_map
from earwitness.timeline import Activity, Span, Subactivity, within
from earwitness.training.baselines import constant_sequence, typical_text
from earwitness.training.hierarchy.fit import AnnotatedRecording

TITLES = {
    "aer": "Step error rate (AER), activities given",
    "aer_whole": "Step error rate (AER), whole recordings",
    "step_time": "Time with the right step",
    "detection_map": "Step detection mAP",
    "named": "Activities named, boundaries given",
    "named_whole": "Activities named, whole recordings",
    "caption_cider": "Caption CIDEr",
    "summary_cider": "Summary CIDEr",
}


class Answer(NamedTuple):
    """`whole` is what `describe` finds in the recording; `each`, in each activity's events alone."""

    truth: AnnotatedRecording
    whole: Structure
    each: list[Structure]


def answer(recogniser: Recogniser, example: AnnotatedRecording) -> Answer:
    each = []
    for activity in example.activities:
        (events,) = within(example.events, [(activity.start, activity.end)])
        steps = recogniser.subactivities(events) if events else []
        each.append(Structure(steps, recogniser.activities(steps, events, whole=True)))
    return Answer(example, recogniser.build(example.events, example.duration), each)


def no_input_answers(learnt: list[AnnotatedRecording], examples: list[AnnotatedRecording]) -> list[Answer]:
    """The baseline: the commonest activity, the longest step, and the most typical sequence and texts."""
    activities = [activity for one in learnt for activity in one.activities]
    sequences = [sequence for one in learnt for sequence in one.sequences]
    step = _most((step.label, step.seconds) for one in learnt for step in one.steps) or ""
    label = mode(activity.label for activity in activities)
    caption = typical_text([activity.caption for activity in activities])
    summary = typical_text([activity.summary for activity in activities])
    steps = [Subactivity(label=label, start=0, end=0) for label in constant_sequence(sequences)]
    guess = Structure(steps, [Activity(label=label, start=0, end=0, caption=caption, summary=summary)])

    def whole(end: float) -> Structure:
        steps = [Subactivity(label=step, start=0, end=end)]
        return Structure(steps, [Activity(label=label, start=0, end=end)])

    return [Answer(one, whole(one.duration), [guess] * len(one.activities)) for one in examples]


def score(answers: Sequence[Answer]) -> dict[str, float]:
    """Fractions. As in Zhang et al., `aer`, `named` and the CIDErs are given each activity's boundaries."""
    truths = [activity for one in answers for activity in one.truth.activities]
    sequences = [sequence for one in answers for sequence in one.truth.sequences]
    each = [structure for one in answers for structure in one.each]
    named = [next(iter(found.activities), Activity(label="", start=0, end=0)) for found in each]
    named_whole = [_main(one, truth) == truth.label for one in answers for truth in one.truth.activities]
    true, said = [one.truth.steps for one in answers], [one.whole.subactivities for one in answers]
    pairs = (pair for steps in zip(true, said, strict=True) for pair in product(*steps))
    right_seconds = sum(max(0.0, a.overlap(b)) for a, b in pairs if a.label == b.label)
    scores = {
        "aer": activity_error_rate(sequences, _labels(found.subactivities for found in each)),
        "aer_whole": activity_error_rate(_labels(true), _labels(said)),
        "named": fmean(a.label == b.label for a, b in zip(truths, named, strict=True)),
        "named_whole": fmean(named_whole),
        "step_time": right_seconds / (sum(step.seconds for steps in true for step in steps) or 1),
        "detection_map": detection_map(dict(enumerate(true)), dict(enumerate(said)))["mean"],
    }
    for text in ("caption", "summary"):
        if all(getattr(truth, text) for truth in truths):
            references = [[getattr(truth, text)] for truth in truths]
            scores[f"{text}_cider"] = caption_scores([getattr(a, text) for a in named], references)["cider_d"]
    return scores


def _labels(sequences: Iterable[Sequence[Subactivity]]) -> list[list[str]]:
    return [[step.label for step in steps] for steps in sequences]


def _main(found: Answer, truth: Span) -> str | None:
    """The label that covers most of the true activity."""
    return _most((one.label, one.overlap(truth)) for one in found.whole.activities if one.overlap(truth) > 0)


def _most(labelled_seconds: Iterable[tuple[str, float]]) -> str | None:
    totals = map_reduce(labelled_seconds, lambda pair: pair[0], lambda pair: pair[1], sum)
    return max(totals, key=totals.__getitem__, default=None)
