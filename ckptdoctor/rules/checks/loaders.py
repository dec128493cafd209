"""The loaders of other libraries: whether they are there, and what joblib reads."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.environments.symbols import Status
from ckptdoctor.model.call import JOBLIB_LOAD, PICKLE_LOADERS
from ckptdoctor.model.facts import Format, Global, PickleFacts
from ckptdoctor.model.file_records import JoblibRecord
from ckptdoctor.model.findings import Finding, Severity, Verdict
from ckptdoctor.model.fixes import ChangeContainer, Container
from ckptdoctor.rules import releases
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import OTHER_FORMAT, WRONG_LOADER
from ckptdoctor.rules.checks.names import NAME_MISSING, NAME_UNKNOWN
from ckptdoctor.rules.checks.values import VALUE_CHANGED
from ckptdoctor.rules.rule import Rule, Stage, check, check_pickle, check_record

LOADER_MISSING = Rule(
    "loader-missing",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the environment lacks the loader",
    "The loader belongs to a library that the interpreter doesn't have, or to a newer torch.",
    "Install it there, or name another loader with `--loader`. `convert --loader pickle.load` "
    "makes a plain pickle of a joblib file.",
    (r"No module named '?(joblib|safetensors|dill|cloudpickle)'?$",),
)
RELEASE_UNKNOWN = Rule(
    "release-unknown",
    Stage.CONTAINER,
    Verdict.UNKNOWN,
    "the verdict depends on a release that is not known",
    "Only some releases of a library read this file. The target doesn't pin that library, or "
    "names a release that was not measured.",
    "Pin the library in `--target`, or name the interpreter with `--python`.",
)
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
# Libraries that nothing else in a verdict looks for. A declared target is taken to have them.
_LIBRARIES = ("joblib", "pandas", "dill", "cloudpickle", "safetensors", "numpy")
_AS_PICKLE = (ChangeContainer(frozenset({Container.PICKLE})),)


def with_effect(finding: Finding, effect: Verdict) -> Finding:
    """A fault that is only possible is no error."""
    severity = Severity.WARNING if effect is Verdict.UNKNOWN else finding.severity
    return replace(finding, effect=effect, severity=severity)


def undecided(case: Case, distribution: str, matter: str) -> Iterator[Finding]:
    """For a verdict that needs a release which is open or unmeasured."""
    version = releases.version_in(case.environment, distribution)
    if version:
        yield RELEASE_UNKNOWN.finding(
            f"{matter}, and {distribution} {releases.spelled(version)} was not measured for that"
        )
    elif version is not None or case.resolve(Global(distribution, "_")).status is Status.UNKNOWN:
        yield RELEASE_UNKNOWN.finding(
            f"{matter}, and the target doesn't pin {distribution}",
            advice=(f"add {distribution}==VERSION to the target",),
        )


@check
def present(case: Case) -> Iterator[Finding]:
    library = case.call.loader.partition(".")[0]
    is_asked = library in _LIBRARIES and case.facts.format is not Format.FOLDER
    if is_asked and case.environment.installation:
        symbol = case.resolve(Global(library, "_"))
        if symbol.missing_module == library:
            is_joblib = library == "joblib" and case.facts.pickle
            yield LOADER_MISSING.finding(
                f"{case.call.loader} needs {library}, and {symbol.where} has none",
                error_text=f"ModuleNotFoundError: No module named '{library}'",
                advice=(f"install {library}",),
                flags=("--loader", "pickle.load") if is_joblib else (),
            )


def _wrapper(case: Case, record: JoblibRecord) -> Iterator[Finding]:
    if record.wrapper.package == "joblib":
        if record.is_padded:
            version = releases.version_in(case.environment, "joblib")
            if not version:
                yield from undecided(case, "joblib", "the arrays are padded")
            elif version < FIRST_TO_SKIP_PADDING:
                yield JOBLIB_PADDING.finding(
                    f"the arrays are padded, and joblib {releases.spelled(version)} doesn't know",
                    advice=(f"use joblib {releases.spelled(FIRST_TO_SKIP_PADDING)} or newer",),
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
    if loader == JOBLIB_LOAD:
        yield from _wrapper(case, record)
        # Source: `NumpyArrayWrapper.read`, which needs the `__array_prepare__` of numpy 1.
        if record.has_matrix and numpy and numpy.minor >= (2,):
            message = f"with {numpy}, joblib loads a matrix as an array, whose * is another product"
            yield VALUE_CHANGED.finding(message, fixes=_AS_PICKLE)
    elif loader in PICKLE_LOADERS or case.call.reads_plain_pickles:
        message = f"this is a file from joblib.dump, whose arrays {loader} doesn't read"
        yield WRONG_LOADER.finding(message, advice=(f"use {JOBLIB_LOAD}",), fixes=_AS_PICKLE)


@check_pickle
def companions(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    if any(name.name == "NDArrayWrapper" and "joblib" in name.module for name, _ in pickle.names):
        yield OTHER_FORMAT.finding("its arrays are in .npy files beside it, which are not checked")
