"""Prints graded results: the counts by reader and by kind of sample, and the faults."""

from collections import Counter, defaultdict
from typing import NamedTuple

MOST_MISTAKES = 0.002  # the share of false alarms and wrong causes that fails a run
LABEL_WIDTH, COUNT_WIDTH = 45, 13


class Result(NamedTuple):
    reader: str
    kind: str  # of sample: its library or loader
    case: str  # the writer, a slash, and the sample
    grade: str
    detail: str  # what really happened, and what we said


def _print_row(label, cells):
    print(label.ljust(LABEL_WIDTH) + "".join(cell.rjust(COUNT_WIDTH) for cell in cells))


def _print_counts(title, labelled, grades):
    counts = defaultdict(Counter)
    for label, grade in labelled:
        counts[label][grade] += 1
    _print_row(title, ["all", *grades])
    for label, counted in counts.items():
        _print_row(label, [f"{n:,}" for n in (counted.total(), *(counted[g] for g in grades))])
    print()


def _print_faults(results, grades, most):
    """One line for each grade and sample, the worst and the most frequent first."""
    faults = defaultdict(list)
    for result in results:
        if result.grade != grades[0]:
            faults[result.grade, result.case.partition("/")[2]].append(result)
    groups = sorted(faults.values(), key=lambda same: (-grades.index(same[0].grade), -len(same)))
    for same in groups[:most]:
        one = same[0]
        print(f"{one.grade} x{len(same)}, such as {one.case} in {one.reader}: {one.detail}"[:240])


def show(results, grades, most_faults):
    """Whether the results pass. `grades` run from the best to the worst, which none may have."""
    results = list(results)
    if not results:
        print("nothing was graded")
        return False
    _print_counts("reader", ((result.reader, result.grade) for result in results), grades)
    _print_counts("samples", ((result.kind, result.grade) for result in results), grades)
    _print_faults(results, grades, most_faults)
    total = Counter(result.grade for result in results)
    print(f"Of {len(results):,}:", ", ".join(f"{total[grade]:,} {grade}" for grade in grades))
    mistakes = total["false alarm"] + total["wrong cause"]
    return not total[grades[-1]] and mistakes < MOST_MISTAKES * len(results)
