"""What many reports say together. It keeps counts, not reports, so a run can stream them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptdoctor.diagnosis.baseline import Compared, Transition
from ckptdoctor.diagnosis.result import FileReport, Survey
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.versions import numbers
from ckptdoctor.model.findings import Verdict

EXAMPLES = 3


@dataclass
class Cause:
    """The files that have a finding with one code, which keeps them from the verdict `loads`."""

    code: str
    change: Transition | None  # None: there is no baseline
    effect: Verdict
    files: int = 0
    examples: list[str] = field(default_factory=list)


class Releases(NamedTuple):
    """The releases of torch that load every file that any release loads."""

    files: int
    loads_on: str
    loads_on_if_trusted: str  # with weights_only=False
    hopeless: int  # files that no release loads
    unsurveyed: int  # files that were not read, that torch has no part in, or that can't be told
    given: tuple[str, ...]


def _is_open(survey: Survey) -> bool:
    """Whether no release is known to load the file, and yet one may."""
    if survey.loads_on or survey.trusted_loads_on:
        return False
    return any(verdict is Verdict.UNKNOWN for _, verdict in survey.verdicts)


def _common(spans: Iterable[str]) -> str:
    """The releases in all of some texts such as `1.4, 1.6 to 2.5`."""
    left = set(profile.releases("torch"))
    for text in set(spans):
        runs = [[numbers(end) for end in run.split(" to ")] for run in text.split(", ") if run]
        left = {torch for torch in left if any(r[0] <= torch.minor <= r[-1] for r in runs)}
    return profile.spans("torch", left.__contains__)


class Summary:
    def __init__(self, files: Iterable[FileReport] = ()) -> None:
        self.verdicts: Counter[Verdict] = Counter()
        self.changes: Counter[Transition] = Counter()
        self.has_blameless_torch = False  # some file fails for another cause than its release
        self._causes: dict[tuple[str, Transition | None], Cause] = {}
        self._surveys: Counter[Survey] = Counter()  # without their verdicts
        for file in files:
            self.add(file)

    def add(self, file: FileReport) -> None:
        self.verdicts[file.verdict] += 1
        self.has_blameless_torch |= file.is_torch_blameless
        change = file.change if isinstance(file, Compared) else None
        if change:
            self.changes[change] += 1
        effects = {f.code: f.effect for f in file.findings[::-1] if f.effect is not Verdict.LOADS}
        for code, effect in reversed(effects.items()):
            cause = self._causes.setdefault((code, change), Cause(code, change, effect))
            cause.effect = Verdict.worst((cause.effect, effect))
            cause.files += 1
            cause.examples += [file.path][: EXAMPLES - len(cause.examples)]
        if (survey := file.survey) and not _is_open(survey):
            self._surveys[Survey((), survey.loads_on, survey.trusted_loads_on, survey.given)] += 1

    @property
    def files(self) -> int:
        return self.verdicts.total()

    @property
    def causes(self) -> list[Cause]:
        """New faults first, then errors before doubts, then the most frequent."""

        def rank(cause: Cause) -> tuple[int, ...]:
            is_old = cause.change is Transition.ALREADY_BROKEN
            return is_old, cause.effect is Verdict.UNKNOWN, -cause.files

        return sorted(self._causes.values(), key=rank)

    @property
    def releases(self) -> Releases:
        surveys = [s for s in self._surveys if s.loads_on or s.trusted_loads_on]
        count, surveyed = sum(self._surveys[survey] for survey in surveys), self._surveys.total()
        return Releases(
            count,
            _common([s.loads_on for s in surveys] or [""]),
            _common([s.trusted_loads_on or s.loads_on for s in surveys] or [""]),
            surveyed - count,
            self.files - surveyed,
            tuple(dict.fromkeys(thing for survey in surveys for thing in survey.given)),
        )
