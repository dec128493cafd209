"""Whether a loader, and a release of joblib, reads a file's arrays."""

from collections.abc import Iterator

from ckptdoctor.environments.symbols import Status
from ckptdoctor.knowledge.versions import spelled
from ckptdoctor.libraries.joblib import LOAD
from ckptdoctor.libraries.joblib.read import JoblibRecord
from ckptdoctor.model.facts import PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import ChangeContainer, Container
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import OTHER_FORMAT, WRONG_LOADER
from ckptdoctor.rules.checks.loaders import undecided
from ckptdoctor.rules.checks.names import NAME_MISSING, NAME_UNKNOWN
from ckptdoctor.rules.checks.values import VALUE_CHANGED
from ckptdoctor.rules.rule import Rule, Stage, check_pickle, check_record

JOBLIB_PADDING = Rule(
    "joblib-padding",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this joblib can't read the file's arrays",
    "From 1.2 on joblib pads each array so that it is aligned. Older releases take the padding "
    "for data, and then data for opcodes.",
    "Run `convert`, which writes a plain pickle, or use joblib 1.2 or newer.",
    (r"KeyError: \d{1,3}$",),
)
# Source: `NumpyArrayWrapper.read_array` in joblib/numpy_pickle.py, 1.1.1 and 1.2.0.
FIRST_TO_SKIP_PADDING = (1, 2)
_AS_PICKLE = (ChangeContainer(frozenset({Container.PICKLE})),)


def _wrapper(case: Case, record: JoblibRecord) -> Iterator[Finding]:
    if record.wrapper.package == "joblib":
        if record.is_padded:
            version = case.environment.version_of("joblib")
            if not version:
                yield from undecided(case, "joblib", "the arrays are padded")
            elif version < FIRST_TO_SKIP_PADDING:
                yield JOBLIB_PADDING.finding(
                    f"the arrays are padded, and joblib {spelled(version)} doesn't know",
                    advice=(f"use joblib {spelled(FIRST_TO_SKIP_PADDING)} or newer",),
                    fixes=_AS_PICKLE,
                )
        return
    symbol, said = case.resolve(record.wrapper), f"the arrays are stored as {record.wrapper}"
    if symbol.status in (Status.NO_MODULE, Status.NO_NAME):
        error = f"ModuleNotFoundError: No module named '{symbol.missing_module}'"
        yield NAME_MISSING.finding(
            f"{said}, which is not there",
            error_text=error if symbol.missing_module else None,
            fixes=_AS_PICKLE,
        )
    else:  # only the copy of joblib that defines the class takes it for an array
        yield NAME_UNKNOWN.finding(f"{said}, which joblib.load may not know", fixes=_AS_PICKLE)


@check_record(JoblibRecord)
def arrays(case: Case, record: JoblibRecord) -> Iterator[Finding]:
    loader, numpy = case.call.loader, case.environment.numpy
    if case.facts.damage:
        return
    if loader == LOAD.name:
        yield from _wrapper(case, record)
        # Source: `NumpyArrayWrapper.read`, which needs the `__array_prepare__` of numpy 1.
        if record.has_matrix and numpy and numpy.minor >= (2,):
            message = f"with {numpy}, joblib loads a matrix as an array, whose * is another product"
            yield VALUE_CHANGED.finding(message, fixes=_AS_PICKLE)
    elif case.call.reads_plain_pickles:
        message = f"this is a file from joblib.dump, whose arrays {loader} doesn't read"
        yield WRONG_LOADER.finding(message, advice=(f"use {LOAD.name}",), fixes=_AS_PICKLE)


@check_pickle
def companions(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    if any(name.name == "NDArrayWrapper" and "joblib" in name.module for name, _ in pickle.names):
        yield OTHER_FORMAT.finding("its arrays are in .npy files beside it, which are not checked")
