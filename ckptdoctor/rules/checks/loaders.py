"""The loaders of other libraries: whether they are there, and in a known release."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.environments.symbols import Status
from ckptdoctor.knowledge.versions import spelled
from ckptdoctor.model.call import loaders
from ckptdoctor.model.facts import Format, Global
from ckptdoctor.model.findings import Finding, Severity, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check

LOADER_MISSING = Rule(
    "loader-missing",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the environment lacks the loader",
    "The loader belongs to a library that the interpreter doesn't have, or to a newer torch.",
    "Install it there, or name another loader with `--loader`. `convert --loader pickle.load` "
    "makes a plain pickle of a joblib file.",
    (r"No module named '?(joblib|safetensors|dill|cloudpickle)'?$",),
    blocks_format=False,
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


def with_effect(finding: Finding, effect: Verdict) -> Finding:
    """A fault that is only possible is no error."""
    severity = Severity.WARNING if effect is Verdict.UNKNOWN else finding.severity
    return replace(finding, effect=effect, severity=severity)


def undecided(case: Case, distribution: str, matter: str) -> Iterator[Finding]:
    """For a verdict that needs a release which is open or unmeasured."""
    version = case.environment.version_of(distribution)
    if version:
        yield RELEASE_UNKNOWN.finding(
            f"{matter}, and {distribution} {spelled(version)} was not measured for that"
        )
    elif version is not None or case.resolve(Global(distribution, "_")).status is Status.UNKNOWN:
        yield RELEASE_UNKNOWN.finding(
            f"{matter}, and the target doesn't pin {distribution}",
            advice=(f"add {distribution}==VERSION to the target",),
        )


@check
def present(case: Case) -> Iterator[Finding]:
    """A declared target is taken to have the loader, and torch has a finding of its own."""
    loader = loaders().get(case.call.made_by or "") or loaders().get(case.call.loader)
    if loader is None or case.facts.format is Format.FOLDER or not case.environment.installation:
        return
    libraries = loader.distributions or (loader.name.partition(".")[0],)
    modules = [library.replace("-", "_") for library in libraries]
    symbols = [case.resolve(Global(module, "_")) for module in modules if module != "torch"]
    if [symbol.missing_module for symbol in symbols] == modules:
        yield LOADER_MISSING.finding(
            f"{loader.name} needs {' or '.join(libraries)}, and {symbols[0].where} has none",
            error_text=f"ModuleNotFoundError: No module named '{modules[0]}'",
            advice=(f"install {libraries[0]}",),
            flags=loader.flags_without_it if case.facts.pickle else (),
        )
