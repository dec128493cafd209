"""Releases, and pairs of releases, that are known not to work."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ckptdoctor.knowledge.versions import Version, numbers
from ckptdoctor.model import plugins
from ckptdoctor.model.findings import Finding
from ckptdoctor.rules.checks import unrelated_errors
from ckptdoctor.rules.rule import Rule

# Those whose requirements on one another are checked.
LIBRARIES = frozenset({
    "torch", "torchvision", "torchaudio", "numpy", "scipy", "pandas", "scikit-learn", "joblib",
    "dill", "multiprocess", "cloudpickle", "safetensors", "pyarrow", "fsspec", "datasets",
    "huggingface-hub", "transformers", "tokenizers", "accelerate", "spacy", "thinc",
    "lightning", "pytorch-lightning",
})  # fmt: skip
# Source: each release from 0.1.91 to 0.2.0, imported after torch 1.4.0.
CRASHING_SENTENCEPIECES = ((0, 1, 92), (0, 1, 94), (0, 1, 98), (0, 1, 99))


class Conflict(NamedTuple):
    rule: Rule
    distributions: tuple[str, ...]
    is_bad: Callable[..., bool]  # of their versions
    symptom: str
    source: str
    only_on: str | None = None  # an operating system


def _torch_for(torchvision: Version) -> Version | None:
    """torchvision 0.5 goes with torch 1.4, 0.14 with 1.13, 0.15 with 2.0, and so on."""
    if torchvision[0] != 0 or torchvision[1] < 5:
        return None
    return (1, torchvision[1] - 1) if torchvision[1] < 15 else (2, torchvision[1] - 15)


CONFLICTS = (
    Conflict(
        unrelated_errors.DLPACK_ABORT,
        ("torch", "numpy"),
        lambda torch, numpy: torch[:2] == (1, 13) and (1, 22) <= numpy < (1, 24),
        "Fatal Python error: PyEval_SaveThread: the function must be called with the GIL held",
        "github.com/pytorch/pytorch/issues/88082",
    ),
    Conflict(
        unrelated_errors.NUMPY_ABI,
        ("torch", "numpy"),
        lambda torch, numpy: torch < (2, 3) and numpy >= (2,),
        "RuntimeError: Numpy is not available",
        "github.com/pytorch/pytorch/issues/107302",
    ),
    Conflict(
        unrelated_errors.NUMPY_ABI,
        ("torch", "numpy"),
        lambda torch, numpy: (2, 3) <= torch <= (2, 4, 0) and numpy >= (2,),
        "Failed to initialize NumPy: _ARRAY_API not found",
        "github.com/pytorch/pytorch/issues/135013",
        "windows",
    ),
    Conflict(
        unrelated_errors.SENTENCEPIECE_CRASH,
        ("sentencepiece", "torch"),
        lambda own, torch: torch < (1, 5) and own in CRASHING_SENTENCEPIECES,
        "Segmentation fault",
        "github.com/google/sentencepiece/issues/505",
        "linux",
    ),
    Conflict(
        unrelated_errors.TORCHVISION_MISMATCH,
        ("torchvision", "torch"),
        lambda torchvision, torch: _torch_for(torchvision) not in (None, torch[:2]),
        "RuntimeError: operator torchvision::nms does not exist",
        "the requirements of torchvision's wheels",
    ),
)


@functools.cache
def _all_conflicts() -> tuple[Conflict, ...]:
    modules = [library.submodule("rules") for library in plugins.declared(plugins.Library)]
    of_libraries = [each for module in modules for each in plugins.values_in(module, Conflict)]
    return (*of_libraries, *CONFLICTS)


def known_bad(versions: Mapping[str, str], system: str) -> Iterator[Finding]:
    """`versions` holds text without a number for a library whose release is open."""
    for conflict in _all_conflicts():
        found = [numbers(versions.get(name, "")) for name in conflict.distributions]
        applies = all(found) and conflict.only_on in (None, system)
        if applies and conflict.is_bad(*((*version, 0, 0)[:3] for version in found)):
            yield conflict.rule.finding(
                conflict.rule.summary,
                details=(
                    ("you have", ", ".join(f"{n} {versions[n]}" for n in conflict.distributions)),
                    ("symptom", conflict.symptom),
                    ("source", conflict.source),
                ),
                advice=(conflict.rule.cure,),
            )


def _fault(text: str, versions: Mapping[str, str], markers: Mapping[str, str]) -> str | None:
    try:
        wanted = Requirement(text)
        name = canonicalize_name(wanted.name)
        if name not in LIBRARIES or (wanted.marker and not wanted.marker.evaluate(dict(markers))):
            return None
        if name in versions and not numbers(versions[name]):
            return None
        if name in versions and wanted.specifier.contains(versions[name], True):
            return None
    except ValueError:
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
            yield unrelated_errors.REQUIREMENT_UNMET.finding(
                f"{library} {versions[library]} requires {fault}",
                details=(("source", f"the metadata of {library}"),),
                advice=(unrelated_errors.REQUIREMENT_UNMET.cure,),
            )
