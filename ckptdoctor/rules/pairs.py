"""Releases, and pairs of releases, that are known not to work."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from ckptdoctor.environments.environment import canonical
from ckptdoctor.environments.tables import numbers
from ckptdoctor.model.findings import Finding
from ckptdoctor.rules.checks import lookalikes
from ckptdoctor.rules.rule import Rule

Numbers = tuple[int, ...]
# Those whose requirements on one another are checked.
LIBRARIES = frozenset({
    "torch", "torchvision", "torchaudio", "numpy", "scipy", "pandas", "scikit-learn", "joblib",
    "dill", "multiprocess", "cloudpickle", "safetensors", "pyarrow", "fsspec", "datasets",
    "huggingface-hub", "transformers", "tokenizers", "accelerate", "spacy", "thinc",
    "lightning", "pytorch-lightning",
})  # fmt: skip


class Pair(NamedTuple):
    rule: Rule
    distributions: tuple[str, ...]
    is_bad: Callable[..., bool]  # of their versions
    symptom: str
    source: str
    only_on: str | None = None  # an operating system


def _torch_for(torchvision: Numbers) -> Numbers | None:
    """torchvision 0.5 goes with torch 1.4, 0.14 with 1.13, 0.15 with 2.0, and so on."""
    if torchvision[0] != 0 or torchvision[1] < 5:
        return None
    return (1, torchvision[1] - 1) if torchvision[1] < 15 else (2, torchvision[1] - 15)


PAIRS = (
    Pair(
        lookalikes.SPLIT_BUG,
        ("datasets",),
        lambda datasets: (1, 0, 0) <= datasets < (1, 1, 3),
        "rows come back as {}, or: Columns ['train', 'test'] not in the dataset",
        "github.com/huggingface/datasets/issues/620",
    ),
    Pair(
        lookalikes.FILTER_BUG,
        ("datasets",),
        lambda datasets: datasets == (2, 6, 0),
        "filter returns too few rows",
        "github.com/huggingface/datasets/issues/5111",
    ),
    Pair(
        lookalikes.DLPACK_ABORT,
        ("torch", "numpy"),
        lambda torch, numpy: torch[:2] == (1, 13) and (1, 22) <= numpy < (1, 24),
        "Fatal Python error: PyEval_SaveThread: the function must be called with the GIL held",
        "github.com/pytorch/pytorch/issues/88082",
    ),
    Pair(
        lookalikes.NUMPY_ABI,
        ("torch", "numpy"),
        lambda torch, numpy: torch < (2, 3) and numpy >= (2,),
        "RuntimeError: Numpy is not available",
        "github.com/pytorch/pytorch/issues/107302",
    ),
    Pair(
        lookalikes.NUMPY_ABI,
        ("torch", "numpy"),
        lambda torch, numpy: (2, 3) <= torch <= (2, 4, 0) and numpy >= (2,),
        "Failed to initialize NumPy: _ARRAY_API not found",
        "github.com/pytorch/pytorch/issues/135013",
        "windows",
    ),
    Pair(
        lookalikes.TORCHVISION_MISMATCH,
        ("torchvision", "torch"),
        lambda torchvision, torch: _torch_for(torchvision) not in (None, torch[:2]),
        "RuntimeError: operator torchvision::nms does not exist",
        "the requirements of torchvision's wheels",
    ),
    Pair(
        lookalikes.PYARROW_TOO_NEW,
        ("datasets", "pyarrow"),
        lambda datasets, pyarrow: datasets < (2, 14, 7) and pyarrow >= (21,),
        "AttributeError: module 'pyarrow' has no attribute 'PyExtensionType'",
        "github.com/huggingface/datasets/issues/7742",
    ),
)


def known_bad(versions: Mapping[str, str], system: str) -> Iterator[Finding]:
    """`versions` holds text without a number for a library whose release is open."""
    for pair in PAIRS:
        found = [numbers(versions.get(name, "")) for name in pair.distributions]
        applies = all(found) and pair.only_on in (None, system)
        if applies and pair.is_bad(*((*version, 0, 0)[:3] for version in found)):
            yield pair.rule.finding(
                pair.rule.summary,
                details=(
                    ("you have", ", ".join(f"{n} {versions[n]}" for n in pair.distributions)),
                    ("symptom", pair.symptom),
                    ("source", pair.source),
                ),
                advice=(pair.rule.cure,),
            )


def _fault(text: str, versions: Mapping[str, str], markers: Mapping[str, str]) -> str | None:
    try:
        wanted = Requirement(text)
        name = canonical(wanted.name)
        if name not in LIBRARIES or (wanted.marker and not wanted.marker.evaluate(dict(markers))):
            return None
        if name in versions and wanted.specifier.contains(Version(versions[name]), True):
            return None
    except (InvalidRequirement, InvalidVersion, ValueError):
        return None
    has = f"{versions[name]} is installed" if name in versions else "it is not installed"
    return f"{name}{wanted.specifier}, and {has}"


def unmet(
    requirements: Mapping[str, Iterable[str]],
    versions: Mapping[str, str],
    markers: Mapping[str, str],
) -> Iterator[Finding]:
    for library, texts in sorted(requirements.items()):
        for fault in dict.fromkeys(filter(None, (_fault(t, versions, markers) for t in texts))):
            yield lookalikes.REQUIREMENT_UNMET.finding(
                f"{library} {versions[library]} requires {fault}",
                details=(("source", f"the metadata of {library}"),),
                advice=(lookalikes.REQUIREMENT_UNMET.cure,),
            )
