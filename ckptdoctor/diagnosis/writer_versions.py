"""Which releases can have written a file, and what shows it."""

import functools
from collections.abc import Callable, Iterator

from ckptdoctor.diagnosis.result import WriterVersions
from ckptdoctor.environments.resolver import in_profile
from ckptdoctor.environments.symbols import Status
from ckptdoctor.formats.torch_zip import BOOKKEEPING
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.facts import Facts, Format, Global, ZipRecord
from ckptdoctor.rules.checks.protocols import highest_protocol

Clue = tuple[str, Callable[[Profile], object]]
PYTHON2_OPCODES = ("STRING", "BINSTRING", "SHORT_BINSTRING")


@functools.lru_cache(1024)
def _imports(name: Global) -> Clue:
    absent = (Status.NO_MODULE, Status.NO_NAME)
    has_it = functools.cache(lambda release: in_profile(release, name).status not in absent)
    return f"it imports {name}", has_it


def _has_member(member: str, is_there: bool) -> Clue:
    said = f"it has {'a' if is_there else 'no'} member {member}"
    return said, lambda torch: (torch.loading("writer", f"member {member}") is not None) == is_there


def _torch_clues(facts: Facts, names: list[Global]) -> Iterator[Clue]:
    record = facts.record
    if facts.format is Format.ZIP and isinstance(record, ZipRecord):
        version = str(record.version)
        yield (
            f"archive version {version}",
            lambda t: t.loading("writer", "member version") == version,
        )
        yield from (_has_member(name, name in dict(record.records)) for name in BOOKKEEPING)
    yield from (_imports(name) for name in names if name.package == "torch")


def _numpy_clues(names: list[Global]) -> Iterator[Clue]:
    for name in names:
        if name.module.endswith("core.multiarray"):
            homes = {
                n for n in profile.releases("numpy") if n.loading("writer", "array") == name.module
            }
            yield f"it imports {name.module}", homes.__contains__
        elif name.package == "numpy":
            yield _imports(name)


def _python_clues(facts: Facts, names: list[Global]) -> Iterator[Clue]:
    if facts.pickle is None:
        return
    protocol = facts.pickle.protocol
    if any(opcode in PYTHON2_OPCODES for opcode, _ in facts.pickle.opcodes):
        yield "it has Python 2 strings", lambda python: python.minor < (3,)
        return
    yield f"pickle protocol {protocol}", lambda python: highest_protocol(python) >= protocol
    if facts.format is not Format.PICKLE:
        yield "its strings are text", lambda python: python.minor >= (3,)
    newest = profile.releases("python")[-1]
    yield from (_imports(name) for name in names if newest.has(name.package, "."))


def _narrow(package: str, clues: Iterator[Clue]) -> Iterator[WriterVersions]:
    """A clue that would leave no release is dropped, as the file may have been converted."""
    left, evidence = set(profile.releases(package)), []
    for said, holds in clues:
        if (fewer := set(filter(holds, left))) and fewer != left:
            left = fewer
            evidence.append(said)
    if evidence:
        yield WriterVersions(
            package, profile.spans(package, left.__contains__), "; ".join(evidence)
        )


def infer(facts: Facts) -> tuple[WriterVersions, ...]:
    is_python_pickle = facts.format in (Format.ZIP, Format.LEGACY, Format.TAR, Format.PICKLE)
    if facts.pickle is None or not is_python_pickle:
        return ()
    names, forms = [name for name, _ in facts.pickle.names], dict(facts.pickle.forms)
    if stored := dict(facts.versions).get("torch"):
        torch = [WriterVersions("torch", stored, "the file says so")]
    elif facts.format is Format.TAR:
        torch = [WriterVersions("torch", "0.1", "the tar format")]
    elif ("torch._utils", "_rebuild_tensor") in names or any(f.startswith("early") for f in forms):
        torch = [WriterVersions("torch", "0.3 or older", "its tensors have no requires_grad")]
    else:
        torch = list(_narrow("torch", _torch_clues(facts, names)))
    others = (
        *_narrow("numpy", _numpy_clues(names)),
        *_narrow("python", _python_clues(facts, names)),
    )
    return (*torch, *others)
