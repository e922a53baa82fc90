"""ACC_temp and F1_temp (Xie et al.): does a caption have a word of sequence where a reference has one?

Neither looks at which sound came first; see order.py for a score that does.
"""

from collections.abc import Iterable, Sequence

from earwitness.relations.text import caption_tag, is_sequential


def temporal_scores(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """`acc_temp` and `f1_temp`, and as `..._constant` what always answering "sequential" scores."""
    truth = [any(map(is_sequential, captions)) for captions in references]
    accuracy, f1 = _accuracy_and_f1(truth, [is_sequential(caption) for caption in candidates])
    constant_accuracy, constant_f1 = _accuracy_and_f1(truth, [True] * len(truth))
    return {
        "acc_temp": accuracy,
        "f1_temp": f1,
        "acc_temp_constant": constant_accuracy,
        "f1_temp_constant": constant_f1,
    }


def _accuracy_and_f1(truth: list[bool], said: list[bool]) -> tuple[float, float]:
    pairs = list(zip(truth, said, strict=True))
    hits, wrong = pairs.count((True, True)), sum(true != given for true, given in pairs)
    return 1 - wrong / len(pairs), 2 * hits / max(1, 2 * hits + wrong)


def tag_counts(captions: Iterable[str]) -> list[int]:
    """How many captions have each tag, 0 to 3."""
    tags = [caption_tag(caption) for caption in captions]
    return [tags.count(tag) for tag in range(4)]
