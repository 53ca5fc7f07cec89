"""Finding the stretches of a file in which the evidence of its lines, each weak, adds up."""

from collections.abc import Iterable


def stretches(evidence: Iterable[float], enough: float) -> list[range]:
    """Return the runs of consecutive places whose evidence adds up to at least `enough`.

    A run ends where its sum is highest. Two runs are one unless `enough` speaks against the gap.
    """
    runs = []
    start = end = 0
    total = highest = 0.0
    for place, value in enumerate(evidence):
        total += value
        if total > highest:
            highest = total
            end = place + 1
        elif total <= 0 or total <= highest - enough:
            if highest >= enough:
                runs.append(range(start, end))
            start = place + 1
            total = highest = 0.0
    if highest >= enough:
        runs.append(range(start, end))
    return runs
