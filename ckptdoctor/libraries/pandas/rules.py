"""pandas objects, whose pickles hold its internals and name no version."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.knowledge.versions import Version, spelled
from ckptdoctor.libraries import pandas
from ckptdoctor.libraries.common import measured_names
from ckptdoctor.model.call import PICKLE_LOAD
from ckptdoctor.model.facts import Format, Global, PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case, NameLookup
from ckptdoctor.rules.checks.containers import WRONG_LOADER
from ckptdoctor.rules.checks.loaders import with_effect
from ckptdoctor.rules.rule import Rule, Stage, check_pickle

PANDAS_FORM = Rule(
    "pandas-form",
    Stage.VALUES,
    Verdict.FAILS,
    "a pandas object is stored in a form that this pandas can't rebuild",
    "A pickle holds pandas' internals. No pandas promises to read a newer one's, and only "
    "`read_pickle` knows the older forms that `pickle.load` and `joblib.load` fail on.",
    "Load it with the pandas that saved it, and save it as Parquet.",
    (
        r"Argument 'placement' has incorrect type",
        r"'(DataFrame|Series)' object has no attribute '_data'",
        r"No module named 'pandas\.core\.indexes\.numeric'",
        r"Can't get attribute '(new_block|_unpickle_block)'",
        r"StringDtype.__init__\(\) takes from 1 to 2 positional arguments",
    ),
)
READ_PICKLE = Rule(
    "read-pickle",
    Stage.NAMES,
    Verdict.LOADS,
    "pandas.read_pickle knows a name that pickle.load lacks",
    "pandas 2.0 removed `Int64Index` and its like. `read_pickle` maps them to `Index`.",
    "Load the file with `pandas.read_pickle`. `--loader pandas.read_pickle` judges that call.",
    is_note=True,
)

PANDAS_LOAD = pandas.READ_PICKLE.name
NEVER = (9999,)


class Break(NamedTuple):
    """From `first` up to, and without, `end`, a form has this effect."""

    form: str
    first: Version
    end: Version
    effect: Verdict
    what: str
    read_pickle_copes: Version = NEVER  # from this release on


FAILS, UNUSABLE, UNKNOWN = Verdict.FAILS, Verdict.UNUSABLE, Verdict.UNKNOWN
VERBS = {FAILS: "can't rebuild", UNUSABLE: "doesn't keep", UNKNOWN: "may not rebuild"}
ZONED = "timestamp with a zone, by its constructor"
# The forms are those of read.py, and names. Source: the loads that
# tools/accuracy.py recorded and, between those releases, pandas' source.
BREAKS = (
    Break("manager", (), (1, 1), UNUSABLE, "a frame or series of pandas 1.1 or newer"),
    Break("new_block", (2, 1), NEVER, FAILS, "a frame of pandas 1.3", (2, 1, 4)),
    Break("string dtype with a missing value", (), (2, 3), FAILS, "strings of pandas 2.3 or newer"),
    Break("array with another checksum", (1, 3), (1, 4), FAILS, "a newer pandas' arrays"),
    Break("array with another checksum", (1, 4), (1, 5), UNKNOWN, "a newer pandas' arrays"),
    Break("array without attributes", (), (3,), FAILS, "the arrays of pandas 3"),
    Break("period array from a dict", (1, 1), (1, 3), FAILS, "periods of pandas 1.0"),
    Break("period dtype without arguments", (2, 1), NEVER, FAILS, "periods of pandas 1.0"),
    Break("period array by its mixin", (1, 3), NEVER, FAILS, "periods of pandas 1.1", (1, 3)),
    Break("frequency beside its array", (), (3, 1), FAILS, "an index of times of pandas 3.1"),
    Break("scalar with a unit", (), (1, 5), FAILS, "a time of pandas 1.5 or newer"),
    Break("scalar in another unit", (1, 5), (2,), UNKNOWN, "a time that is not in nanoseconds"),
    Break("times in another unit", (), (2,), UNKNOWN, "times that are not in nanoseconds"),
    Break(ZONED, (2,), (3, 1), UNUSABLE, "the zone of an old timestamp"),
    Break(ZONED, (3, 1), NEVER, FAILS, "the zone of an old timestamp", (3, 1)),
)


@check_pickle
def forms(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    uses = {name.name: use for name, use in pickle.names if name.package == "pandas"}
    version = case.environment.version_of("pandas") if uses else None
    if not version:  # without the library, or without a pin, the names have their own findings
        return
    uses |= {form.removeprefix("pandas "): use for form, use in pickle.forms}
    latest = (*version, 99)[:3]
    for row in BREAKS:
        copes = latest >= row.read_pickle_copes
        is_spared = copes and case.call.loader == PANDAS_LOAD
        if row.form in uses and row.first <= latest < row.end and not is_spared:
            rows = [other for other in BREAKS if other.form == row.form]
            newer = f"use pandas {spelled(rows[-1].end)} or newer"
            older = f"use a pandas before {spelled(rows[0].first)}"
            is_plain = case.facts.format is Format.PICKLE and case.call.loader == PICKLE_LOAD
            other = (f"use {PANDAS_LOAD}",) if copes and is_plain else ()
            finding = PANDAS_FORM.finding(
                f"pandas {spelled(version)} {VERBS[row.effect]} {row.what}",
                offset=uses[row.form].offset,
                advice=(*other, older if rows[-1].end == NEVER else newer),
            )
            yield with_effect(finding, row.effect)


@check_pickle
def mapped(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    has_pandas = any(name.package == "pandas" for name, _ in pickle.names)
    if not has_pandas or case.call.loader != PICKLE_LOAD or case.facts.record:
        return
    other = replace(case, call=replace(case.call, loader=PANDAS_LOAD))
    for name, _ in pickle.names:
        is_missing = name.package == "pandas" and case.symbol(name).status is Status.NO_MODULE
        if is_missing and other.symbol(name).status is Status.FOUND:
            message = f"{PANDAS_LOAD} knows {name} by its new name"
            yield READ_PICKLE.finding(message, advice=(f"try --loader {PANDAS_LOAD}",))
            return


@check_pickle
def suffix(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    """A converted frame is not compressed, and mustn't keep a name that says it is."""
    expected, loader = pandas.COMPRESSIONS.get(case.call.suffix), case.call.loader
    is_meant = loader == PANDAS_LOAD or pandas.ALONE in case.forms
    if expected and is_meant and not case.facts.wrappers and loader in (PANDAS_LOAD, PICKLE_LOAD):
        finding = WRONG_LOADER.finding(
            f"{PANDAS_LOAD} takes a {case.call.suffix} file for {expected}, and this one is not",
            advice=(f"use a name without {case.call.suffix}",),
        )
        yield with_effect(finding, Verdict.FAILS if loader == PANDAS_LOAD else Verdict.UNKNOWN)


@NameLookup
def names(case: Case, name: Global) -> Symbol | None:
    if name.package != "pandas":
        return None
    section = "names for read_pickle" if case.call.loader == PANDAS_LOAD else "names"
    return measured_names.look_up(case, pandas.LIBRARY, name, section=section)
