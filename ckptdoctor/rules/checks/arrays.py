"""Whether this numpy reads a .npy or .npz file, and this safetensors the dtypes of a file."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.formats.npy import ArrayShape, NumpyRecord
from ckptdoctor.formats.safetensors import SafetensorsRecord
from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.knowledge.versions import Version, numbers, spelled
from ckptdoctor.model import dtypes
from ckptdoctor.model.call import NUMPY_LOAD, PICKLE_LOAD, SAFETENSORS_NUMPY_LOAD, LoadCall
from ckptdoctor.model.facts import DamageKind
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import Container
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import WRONG_LOADER
from ckptdoctor.rules.checks.damage import CORRUPT, OPAQUE, TRUNCATED
from ckptdoctor.rules.checks.loaders import undecided, with_effect
from ckptdoctor.rules.checks.names import NAME_MISSING
from ckptdoctor.rules.rule import Rule, Stage, check_record
from ckptdoctor.runtime import wording

ARRAY_UNSUPPORTED = Rule(
    "array-unsupported",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this numpy can't read the array",
    "Field names outside Latin-1 take version 3 of the format, and so numpy 1.17. More than 32 "
    "axes take numpy 2. Extended precision exists only on some systems.",
    "Use a newer numpy, or save the array again in a plainer form.",
    (
        r"we only support format version",
        r"descr is not a valid dtype descriptor",
        r"maximum supported dimension for an ndarray",
    ),
)
ALLOW_PICKLE = Rule(
    "allow-pickle",
    Stage.PICKLE,
    Verdict.FAILS,
    "numpy loads this array only from a trusted file",
    "An array of objects is stored as a pickle, which can run any code, and numpy refuses it "
    "from 1.16.3 on. From 1.23.5 on it also refuses a header of over 10,000 characters.",
    "Pass `allow_pickle=True` if you trust the file. `--no-weights-only` judges that call.",
    (
        r"Object arrays cannot be loaded|Cannot load file containing pickled data",
        r"This file contains pickled \(object\) data|Header info length \(\d+\) is large",
    ),
)
SAFETENSORS_DTYPE = Rule(
    "safetensors-dtype",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this safetensors doesn't know a dtype in the file",
    "The format has no version. A release refuses the whole header if one tensor has a dtype "
    "that came later, such as an 8-bit or 4-bit float.",
    "Use a newer safetensors, or `convert --cast` to a wider dtype.",
    (r"InvalidHeaderDeserialization|unknown variant `\w+`, expected one of `BOOL`",),
)

# Source: numpy/lib/format.py and npyio.py, in each of these releases and the one before.
REFUSES_PICKLES, READS_VERSION_3, LIMITS_HEADER = (1, 16, 3), (1, 17), (1, 23, 5)
LONGEST_HEADER = 10_000
SIZES = {"b": (1,), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8), "c": (8, 16)}
SIZES |= {"M": (8,), "m": (8,)}
EXTENDED = ("f16", "c32")  # `long double`, where it is wider than a double and aligned to 16
# Those that safetensors had before the oldest measured release.
FIRST_DTYPES = frozenset(
    ("BOOL", "U8", "I8", "I16", "U16", "F16", "BF16", "I32", "U32", "F32", "F64", "I64", "U64")
)
_HARMS = {DamageKind.TRUNCATED: TRUNCATED, DamageKind.OPAQUE: OPAQUE}


def _is_from(numpy: Profile, first: tuple[int, ...]) -> bool:
    """A version without its last number stands for the last release of that series."""
    return (*numbers(numpy.version), 99)[:3] >= first


def _check_dtypes(case: Case, numpy: Profile, array: ArrayShape) -> Iterator[Finding]:
    system = case.environment.os
    for code in sorted(code for code in array.codes if code[0] in SIZES):
        if code in EXTENDED and system == "macos":
            message = f"only a Mac with an Intel processor has the dtype {code}"
            yield with_effect(NAME_MISSING.finding(message), Verdict.UNKNOWN)
        elif int(code[1:] or 0) not in SIZES[code[0]] and not (
            code in EXTENDED and system == "linux"
        ):
            yield NAME_MISSING.finding(f"{numpy} has no dtype {code} on 64-bit {system}")


def _check_array(case: Case, numpy: Profile, array: ArrayShape) -> Iterator[Finding]:
    is_trusted = case.call.weights_only is False
    trust = ("pass allow_pickle=True if you trust the file; --no-weights-only judges that call",)
    if array.version > 2 and not _is_from(numpy, READS_VERSION_3):
        advice = (f"use numpy {spelled(READS_VERSION_3)} or newer",)
        yield ARRAY_UNSUPPORTED.finding(f"{numpy} doesn't read format version 3", advice=advice)
    if array.axes > (most := 64 if numpy.minor >= (2,) else 32):
        yield ARRAY_UNSUPPORTED.finding(f"it has {array.axes} axes, and {numpy} takes {most}")
    if array.header_length > LONGEST_HEADER and _is_from(numpy, LIMITS_HEADER) and not is_trusted:
        message = f"its header has {array.header_length:,} characters, which {numpy} distrusts"
        yield ALLOW_PICKLE.finding(message, advice=("pass a larger max_header_size", *trust))
    yield from _check_dtypes(case, numpy, array)
    if "O" in array.codes:
        if case.call.weights_only or (not is_trusted and _is_from(numpy, REFUSES_PICKLES)):
            error = "ValueError: Object arrays cannot be loaded when allow_pickle=False"
            message = "it is an array of objects, and so a pickle"
            yield ALLOW_PICKLE.finding(message, error_text=error, advice=trust)


def _check_members(case: Case, numpy: Profile, record: NumpyRecord) -> Iterator[Finding]:
    for damage in record.damage:
        message = f"{damage.member} is damaged: {damage.what}"
        yield _HARMS.get(damage.harm, CORRUPT).finding(message, member=damage.member)
    for member, array in record.arrays:
        yield from (replace(finding, member=member) for finding in _check_array(case, numpy, array))
    for part in case.facts.parts:
        yield from parts.judge_inside(case, part, LoadCall(PICKLE_LOAD))


@check_record(NumpyRecord)
def numpy_file(case: Case, record: NumpyRecord) -> Iterator[Finding]:
    if case.call.loader != NUMPY_LOAD:
        message = f"this is a file of numpy's, which {case.call.loader} doesn't read"
        yield WRONG_LOADER.finding(message, advice=(f"use {NUMPY_LOAD}",))
    elif numpy := case.environment.numpy:
        for finding in parts.distinct(_check_members(case, numpy, record)):
            if record.is_archive and finding.effect is Verdict.FAILS:
                notes = (*finding.notes, "the load returns, and reading this member raises")
                finding = replace(finding, effect=Verdict.UNUSABLE, notes=notes)
            yield finding


def _dtypes_table() -> intervals.Table:
    return intervals.core_table("safetensors", "dtypes")


@functools.cache
def _is_read(version: Version, stored: str) -> bool | None:
    # The two 6-bit floats came together, and one was measured.
    key = "F6_E2M3" if stored == "F6_E3M2" else stored
    known = _dtypes_table()
    first, last = (known.section(column, "dtypes") for column in (0, len(known.releases) - 1))
    if version > numbers(known.releases[-1]):
        return last.get(key) == "ok" or None
    if key not in first or (version < numbers(known.releases[0]) and first[key] != "ok"):
        return False
    return {"ok": True, "fails": False}.get(known.value_at(version, "dtypes", key) or "")


def _cast(lacking: list[str]) -> tuple[str, ...]:
    names = [dtypes.BY_SAFETENSORS[each].name for each in lacking if each in dtypes.BY_SAFETENSORS]
    wider = {"uint16": "int32", "uint32": "int64", "bfloat16": "float32"}
    wider |= {name: "float32" for name in names if name.startswith("float8")}
    if len(names) < len(lacking) or not wider.keys() >= set(names):
        return ()
    return tuple(word for name in names for word in ("--cast", f"{name}={wider[name]}"))


def _check_release(case: Case, record: SafetensorsRecord) -> Iterator[Finding]:
    later = [stored for stored in record.dtypes if stored not in FIRST_DTYPES]
    version = case.environment.version_of("safetensors") if later else None
    read = {stored: _is_read(version, stored) if version else None for stored in later}
    if lacking := [stored for stored in later if read[stored] is False]:
        table = _dtypes_table()
        readers = intervals.spell_runs(
            table.releases, lambda n: all(table.get(n, "dtypes", each) == "ok" for each in lacking)
        )
        yield SAFETENSORS_DTYPE.finding(
            f"safetensors {spelled(version or ())} doesn't know {wording.some(lacking)}",
            advice=(f"use safetensors {readers}",) if readers else (),
            flags=_cast(lacking),
        )
    elif doubtful := [stored for stored in later if read[stored] is None]:
        yield from undecided(case, "safetensors", f"it has tensors of {wording.some(doubtful)}")


@check_record(SafetensorsRecord)
def safetensors_file(case: Case, record: SafetensorsRecord) -> Iterator[Finding]:
    is_numpy = case.call.loader == SAFETENSORS_NUMPY_LOAD
    if not is_numpy and Container.SAFETENSORS not in case.containers:
        return
    yield from _check_release(case, record)
    torch = None if is_numpy else case.torch
    known = {stored: dtypes.BY_SAFETENSORS.get(stored) for stored in record.dtypes}
    if torch:
        names = {stored: dtype and dtype.name for stored, dtype in known.items()}
        names |= {"F4": "float4_e2m1fn_x2"} if "F4" in names else {}
        lacking = [stored for stored, name in names.items() if not torch.has("torch", name or "")]
    else:
        lacking = [s for s, dtype in known.items() if is_numpy and not (dtype and dtype.numpy)]
    if lacking:
        message = f"{torch or 'numpy'} has no dtype for {wording.some(lacking)}"
        yield NAME_MISSING.finding(message, flags=_cast(lacking))
