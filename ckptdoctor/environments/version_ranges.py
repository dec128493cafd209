"""Sets of versions: what a pin allows, and what several pins allow together."""

import itertools
from collections.abc import Iterable, Iterator

from packaging.specifiers import Specifier
from packaging.version import InvalidVersion, Version

from ckptdoctor.knowledge.versions import numbers, spelled
from ckptdoctor.model.errors import UsageError

MOST_ALTERNATIVES = 256
Range = tuple[Specifier, ...]  # All of these clauses hold.
VersionSet = tuple[Range, ...]  # One of these ranges holds. Without any, no version is allowed.
ANY: VersionSet = ((),)


def parse_version(text: str) -> Version | None:
    """Returns None for text outside PEP 440, such as conda's `1.1.1w`."""
    try:
        return Version(text)
    except InvalidVersion:
        return None


def exactly(version: str) -> Specifier:
    return Specifier(f"=={version}" if parse_version(version) else f"==={version}")


def series(version: str) -> Specifier:
    """`3.8` stands for every 3.8.x. A version with more than numbers in it stands for itself."""
    if version.replace(".", "").isdecimal():
        return Specifier(f"=={version}.*")
    return exactly(version)


def widened(versions: VersionSet) -> VersionSet:
    """Reads `==3.8` as every 3.8.x, which is what people mean by it outside pip's files."""

    def widen(clause: Specifier) -> Specifier:
        is_short = clause.operator == "==" and clause.version.count(".") < 2
        return series(clause.version) if is_short and "*" not in clause.version else clause

    return tuple(tuple(map(widen, clauses)) for clauses in versions)


def padded(versions: VersionSet) -> VersionSet:
    """Spells `==1.26` as `==1.26.0`, so that it is not taken for the whole minor release."""

    def pad(clause: Specifier) -> Specifier:
        if clause.operator != "==" or not clause.version.replace(".", "").isdecimal():
            return clause
        return exactly(clause.version + ".0" * (2 - clause.version.count(".")))

    return tuple(tuple(map(pad, clauses)) for clauses in versions)


def contains(clauses: Range, version: str) -> bool:
    parsed = parse_version(version)
    if parsed is None:
        return all(clause.version == version for clause in clauses)
    return all(clause.contains(parsed, prereleases=True) for clause in clauses)


def edges(clauses: Range) -> Iterator[str]:
    """Yields the versions at and just past each bound. A range that isn't empty holds one."""
    yield "0"
    for clause in clauses:
        version = clause.version.removesuffix(".*")
        yield version
        if parsed := parse_version(version):
            *leading, last = parsed.release
            epoch = f"{parsed.epoch}!" if parsed.epoch else ""
            yield epoch + spelled((*leading, last + 1))
            yield f"{parsed.base_version}.0.0.1"


def intersection(sets: Iterable[VersionSet]) -> VersionSet:
    common = ANY
    for versions in sets:
        if len(common) * len(versions) > MOST_ALTERNATIVES:
            raise UsageError(f"the pins of one package have over {MOST_ALTERNATIVES} alternatives")
        pairs = itertools.product(common, versions)
        joined = dict.fromkeys(tuple(dict.fromkeys(left + right)) for left, right in pairs)
        common = tuple(clauses for clauses in joined if _is_possible(clauses))
    return common


def _is_possible(clauses: Range) -> bool:
    return len(clauses) < 2 or any(contains(clauses, version) for version in edges(clauses))


def union(sets: Iterable[VersionSet]) -> VersionSet:
    return tuple(dict.fromkeys(itertools.chain.from_iterable(sets)))


def pinned(clauses: Range) -> str | None:
    """Returns the one version, or the one minor release, that a range is fixed to."""
    equal = [clause.version for clause in clauses if clause.operator in ("==", "===")]
    if not equal:
        return None
    narrowest = max(equal, key=lambda version: (not version.endswith(".*"), len(version)))
    version = narrowest.removesuffix(".*")
    return version if len(numbers(version)) > 1 else None


def exact_version(versions: VersionSet) -> str | None:
    """Returns the version that `==` fixes all the ranges to, if there is one."""
    found = set()
    for clauses in versions:
        equal = [c.version for c in clauses if c.operator in ("==", "===") and "*" not in c.version]
        found.add(max(equal, key=len, default=None))
    return found.pop() if len(found) == 1 else None


def spell(versions: VersionSet) -> str:
    return " or ".join(",".join(map(str, clauses)) for clauses in versions)
