"""Functions that dill or cloudpickle stored as the bytecode of one Python."""

import functools
from collections.abc import Iterator, Mapping

from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Version, numbers, spelled
from ckptdoctor.libraries.common import measured_names
from ckptdoctor.libraries.dill import LIBRARY, LOAD
from ckptdoctor.libraries.dill.read import CodeShape
from ckptdoctor.model.facts import Global, PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case, NameLookup
from ckptdoctor.rules.checks.loaders import undecided, with_effect
from ckptdoctor.rules.checks.names import NAME_MISSING, NAME_UNKNOWN
from ckptdoctor.rules.rule import Rule, Stage, check_pickle

FOREIGN_BYTECODE = Rule(
    "foreign-bytecode",
    Stage.VALUES,
    Verdict.FAILS,
    "the file holds a function that another Python compiled",
    "dill and cloudpickle store lambdas, closures and whatever `__main__` defines as bytecode, "
    "which changes with every minor release of Python. The load raises or, worse, succeeds, and "
    "the call then crashes or computes something else.",
    "Load it with the Python that saved it. Define the function in a module, so that it is stored "
    "by name, and save it again.",
    (
        r"code(\(\))? (argument \d+ must be|(expected|takes) at (least|most) \d+)",
        r"an integer is required \(got type bytes\)|SystemError: unknown opcode",
        r"pattern match for code object failed",
    ),
)

# By the first Python that has it: how many arguments `CodeType` takes. Source: its signature.
ARGUMENTS = {(2,): 14, (3,): 15, (3, 8): 16, (3, 11): 18}
# Source: `_create_code` in dill/_dill.py, 0.3.5.1 and 0.3.6.
FIRST_DILL_TO_ADAPT_ALL = (0, 3, 6)
# Source: `Unpickler.find_class` in dill/_dill.py.
DILL_ONLY = (Global("__builtin__", "__main__"), Global("builtins", "__main__"))
# Traits of read.py, and the only Python of 16 arguments that has each.
ONLY_IN = {"line table of spans": (3, 10), "compares by identity or membership": (3, 8)}


def _arguments(python: Version) -> int:
    return max(count for first, count in ARGUMENTS.items() if python >= first)


@functools.cache
def _opcodes() -> dict[Version, Mapping[str, str]]:
    """By Python and opcode: its name, and how many cache entries follow it."""
    table = intervals.core_table("python", "opcodes")
    return {numbers(r): table.section(n, "opcodes") for n, r in enumerate(table.releases)}


def _meanings(code: CodeShape, python: Version) -> list[str] | None:
    """None if that Python has no such instructions."""
    found = [(_opcodes()[python].get(str(op), ""), n) for op, n in sorted(code.instructions)]
    return [row for row, _ in found] if all(row.endswith(f" {n}") for row, n in found) else None


@functools.cache
def _compilers(code: CodeShape) -> list[Version]:
    """The measured Pythons that can have compiled it."""
    found = [p for p in _opcodes() if _arguments(p) == code.arguments and _meanings(code, p)]
    for trait, python in ONLY_IN.items():
        if trait in code.traits:
            return [python] if python in found else []
    return [python for python in found if python != ONLY_IN["line table of spans"]]


def _effect(code: CodeShape, python: Version) -> Verdict:
    is_alike = code.arguments == _arguments(python)
    if not (is_alike or code.by_dill):
        return Verdict.FAILS
    if not code.instructions or python not in _opcodes():
        return Verdict.LOADS if is_alike and python < (3,) else Verdict.UNKNOWN
    own, others = _meanings(code, python), [_meanings(code, each) for each in _compilers(code)]
    if own is None or (others and own not in others):
        return Verdict.UNUSABLE
    # 3.10 counts the targets of jumps in instructions, and the Pythons before it in bytes.
    jumps = any("JUMP" in meaning or "FOR_ITER" in meaning for meaning in own)
    if jumps and others and (python == (3, 10)) != (_compilers(code) == [(3, 10)]):
        return Verdict.UNUSABLE
    is_own = python in _compilers(code) and all(other == own for other in others)
    return Verdict.LOADS if is_own else Verdict.UNKNOWN


def _check_dill(case: Case, code: CodeShape) -> Iterator[Finding]:
    if code.by_dill and (code.arguments == 18 or "line table first" in code.traits):
        version = case.environment.version_of("dill")
        first = spelled(FIRST_DILL_TO_ADAPT_ALL)
        if not version:
            yield from undecided(case, "dill", f"its functions need dill {first}")
        elif version < FIRST_DILL_TO_ADAPT_ALL:
            message = f"dill {spelled(version)} can't rebuild a function in this form"
            yield FOREIGN_BYTECODE.finding(message, advice=(f"use dill {first} or newer",))


def _check_code(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    python = case.environment.python
    for code, use in pickle.shapes_of(CodeShape):
        yield from _check_dill(case, code)
        effect = _effect(code, numbers(python.version)[:2])
        if effect is Verdict.LOADS:
            continue
        compilers = " or ".join(map(spelled, _compilers(code)))
        by = f"Python {compilers}" if compilers else "another Python"
        outcome = {
            Verdict.FAILS: f"which {python} can't load",
            Verdict.UNUSABLE: f"whose opcodes mean something else to {python}",
            Verdict.UNKNOWN: f"and whether {python} runs it alike can't be told",
        }[effect]
        by = by if compilers or effect is not Verdict.UNKNOWN else "an unknown Python"
        finding = FOREIGN_BYTECODE.finding(
            f"a function was compiled by {by}, {outcome}",
            offset=use.offset,
            advice=(f"use Python {compilers}",) if compilers else (),
        )
        yield with_effect(finding, effect)


@check_pickle
def code(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    """The worst finding stands for all the functions."""
    if found := list(_check_code(case, pickle)):
        worst = Verdict.worst(finding.effect for finding in found)
        yield next(finding for finding in found if finding.effect is worst)


@check_pickle
def modules(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    for form, use in pickle.forms:
        if form.startswith("import of ") and (module := form.removeprefix("import of ")):
            symbol = case.resolve(Global(module, "_"))
            is_declared = case.environment.installation is None
            if symbol.missing_module == module.partition(".")[0]:
                yield NAME_MISSING.finding(
                    f"a function uses the module {module}, which {symbol.where} lacks",
                    offset=use.offset,
                    error_text=f"ModuleNotFoundError: No module named '{symbol.missing_module}'",
                )
            elif symbol.status is Status.NO_MODULE or (
                symbol.status is Status.UNKNOWN and is_declared and module != "__main__"
            ):
                message = f"can't tell whether the module {module} exists, which a function uses"
                yield NAME_UNKNOWN.finding(message, offset=use.offset)


@NameLookup
def names(case: Case, name: Global) -> Symbol | None:
    is_mapped = name in DILL_ONLY or name == ("__builtin__", "NoneType")
    if is_mapped and case.call.loader == LOAD.name:
        return Symbol(Status.FOUND, "dill", is_measured=True)
    if name in DILL_ONLY and case.environment.python.minor >= (3,):
        return Symbol(Status.NO_MODULE, "any loader but dill.load", name.module)
    if name.package != "dill":
        return None
    return measured_names.look_up(case, LIBRARY, name)
