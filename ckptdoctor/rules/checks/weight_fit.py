"""Whether stored weights suit the model that a library would build. Libraries call this."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ckptdoctor.formats.self_description import PREFIX
from ckptdoctor.model.facts import TensorHeader
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.model.fixes import StripKeyPrefix
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

WEIGHTS_MISSING = Rule(
    "weights-missing",
    Stage.VALUES,
    Verdict.UNUSABLE,
    "the model has weights that the files lack",
    "The library builds the model from its settings, and starts each weight that it doesn't find "
    "at random. The settings may be of another model, the class may have a head that was never "
    "trained, or the save may have left weights out.",
    "Load it with the class and the settings that it was saved with. A new head is fine only if "
    "you go on to train it.",
    (
        r"Some weights of \w+ were not initialized from the model checkpoint",
        r"You should probably TRAIN this model on a down-stream task",
        r"because the following keys are missing",
    ),
)
WEIGHTS_PREFIXED = Rule(
    "weights-prefixed",
    Stage.VALUES,
    Verdict.UNUSABLE,
    "the weights have a wrapper's prefix, so the model finds none of them",
    "`torch.compile` puts `_orig_mod.` before each key, and `DataParallel` puts `module.`. The "
    "library looks for the keys without it, and starts every weight at random.",
    "`convert` takes the prefix off.",
    (r"were not used when initializing \w+: \['(_orig_mod|module)\.",),
)
WEIGHTS_UNUSED = Rule(
    "weights-unused",
    Stage.VALUES,
    Verdict.UNKNOWN,
    "the files hold weights that the model has no place for",
    "The library skips them. Another task's head does no harm. A weight inside the model means "
    "that the settings, or this release, build less than what was saved.",
    "Load it with the settings and the release that it was saved with.",
    (r"Some weights of the model checkpoint .* were not used",),
)
WEIGHTS_SHAPE = Rule(
    "weights-shape",
    Stage.VALUES,
    Verdict.FAILS,
    "a weight has another shape than the model expects",
    "The settings are of another model, or this release ignores one that sets a size. Empty "
    "tensors come from a save under DeepSpeed ZeRO-3 or FSDP that didn't gather the weights.",
    "Restore the settings that the weights were saved with, or use a newer release. For empty "
    "tensors, save again with gathered weights.",
    (r"size mismatch for", r"ignore_mismatched_sizes", r"but got torch\.Size"),
)


class Fit(NamedTuple):
    """How the keys of the files compare with those of the model."""

    missing: Sequence[str] = ()
    unused: Sequence[str] = ()
    # By key: the stored shape, and the expected one.
    wrong_shapes: Mapping[str, tuple[Sequence[int], Sequence[int]]] = {}


def compare(headers: Collection[TensorHeader], expected: Mapping[str, Sequence[int]]) -> Fit:
    """For a loader that takes the keys as they are."""
    stored = {header.key: header.shape for header in headers}
    wrong_shapes: dict[str, tuple[Sequence[int], Sequence[int]]] = {}
    for key, shape in expected.items():
        if key in stored and stored[key] != tuple(shape):
            wrong_shapes[key] = stored[key], shape
    missing = [key for key in expected if key not in stored]
    return Fit(missing, [key for key in stored if key not in expected], wrong_shapes)


def wrapper_prefix(headers: Collection[TensorHeader]) -> str | None:
    """The prefix of `torch.compile` or `DataParallel`, if every key has it."""
    found = {match[0] if (match := PREFIX.match(header.key)) else None for header in headers}
    return found.pop() if len(found) == 1 else None


def prefixed(prefix: str, model: str, effect: Verdict = Verdict.UNUSABLE) -> Finding:
    return WEIGHTS_PREFIXED.finding(
        f"every key starts with '{prefix}', so {model} finds none of its weights",
        effect=effect,
        fixes=(StripKeyPrefix(prefix),),
        evidence=Evidence.REHEARSAL,
    )


def _wrong_shapes(fit: Fit, model: str) -> Finding:
    key, (stored, expected) = min(fit.wrong_shapes.items())
    count = wording.count(len(fit.wrong_shapes), "weight")
    is_empty = all(0 in shape for shape, _ in fit.wrong_shapes.values())
    return WEIGHTS_SHAPE.finding(
        f"{model} expects another shape for {count}" + ", which the files hold empty" * is_empty,
        details=(
            ("such as", key),
            ("stored", str(list(stored))),
            ("expected", str(list(expected))),
        ),
        advice=("save again, and gather the weights from all ranks first",) * is_empty,
        evidence=Evidence.REHEARSAL,
    )


def report_fit(fit: Fit, model: str, missing: Verdict = Verdict.UNUSABLE) -> Iterator[Finding]:
    """`missing` is FAILS for a loader that raises where a weight is missing."""
    if fit.wrong_shapes:
        yield _wrong_shapes(fit, model)
    unused = (("not used", wording.some(sorted(fit.unused))),) if fit.unused else ()
    if fit.missing:
        fate = "would start at random" if missing is Verdict.UNUSABLE else "needs"
        yield WEIGHTS_MISSING.finding(
            f"the files lack {wording.count(len(fit.missing), 'weight')} that {model} {fate}",
            effect=missing,
            details=(("missing", wording.some(sorted(fit.missing))), *unused),
            advice=("load it with the class and the settings that it was saved with",),
            evidence=Evidence.REHEARSAL,
        )
    elif fit.unused:
        yield WEIGHTS_UNUSED.finding(
            f"{model} has no place for {wording.count(len(fit.unused), 'stored weight')}",
            details=unused,
            evidence=Evidence.REHEARSAL,
        )
