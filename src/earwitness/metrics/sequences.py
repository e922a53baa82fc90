"""Activity error rate (Zhang et al.): how far a sequence of steps is from the true one."""

from collections.abc import Hashable, Sequence


def edit_distance(reference: Sequence[Hashable], estimate: Sequence[Hashable]) -> int:
    """The fewest insertions, deletions and substitutions that turn one into the other."""
    costs = list(range(len(estimate) + 1))
    for done, wanted in enumerate(reference, 1):
        above, costs = costs, [done]
        for index, given in enumerate(estimate):
            costs.append(min(above[index] + (wanted != given), above[index + 1] + 1, costs[-1] + 1))
    return costs[-1]


def activity_error_rate(
    references: Sequence[Sequence[Hashable]], estimates: Sequence[Sequence[Hashable]]
) -> float:
    """Summed edit distance over summed reference length. It can exceed 1."""
    errors = sum(edit_distance(*pair) for pair in zip(references, estimates, strict=True))
    return errors / sum(map(len, references))
