"""Whether `torch.jit.load` knows an archive's language and operators."""

import functools
import sys
from collections.abc import Iterator

from ckptdoctor.environments.symbols import Arity, Status
from ckptdoctor.formats.torchscript import OperatorCall, ScriptRecord
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.call import JIT_LOAD, TORCH_LOAD
from ckptdoctor.model.facts import Global
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.case import Case, error_of
from ckptdoctor.rules.checks.evidence import checked
from ckptdoctor.rules.rule import Rule, Stage, check_record
from ckptdoctor.runtime import wording

SCRIPT_UNSUPPORTED = Rule(
    "script-unsupported",
    Stage.PICKLE,
    Verdict.FAILS,
    "the TorchScript is of another release",
    "The archive holds source code, in the language and with the operators of the release that "
    "wrote it. An older reader may crash on it. Rewriting the code could change results, so "
    "`convert` doesn't.",
    "Export the model again with the reader's release. `convert --state-dict` gets its weights.",
    (
        r"Unknown builtin op|Unknown type name|Arguments for call are not valid",
        r"Legacy model format is not supported|Unexpected right-hand found in assignment",
    ),
)
SCRIPT_UNKNOWN = Rule(
    "script-unknown",
    Stage.PICKLE,
    Verdict.UNKNOWN,
    "a part of the TorchScript could not be checked",
    "It uses operators or classes of an extension such as torchvision, which the program must "
    "import first, or the release doesn't list its operators.",
    "Import the extension before the load.",
    (r"Unknown builtin op: (?!aten)", r"Unknown type name '__torch__\.torch\.classes"),
)
SCRIPT_EXTENSION = Rule(
    "script-extension",
    Stage.PICKLE,
    Verdict.FAILS,
    "the TorchScript uses operators of a package that is not imported",
    "torch knows an operator such as `torchvision::nms` only once its package has been imported. "
    "The load doesn't import it.",
    "Install the package, and import it before the load.",
    (r"Unknown builtin op: (torchvision|torchaudio|torch_\w+)::",),
)

# The package whose import registers the operators of a namespace.
EXTENSIONS = {
    "torchvision": "torchvision",
    "image": "torchvision",
    "torchaudio": "torchaudio",
    "torchtext": "torchtext",
    "torch_cluster": "torch_cluster",
    "torch_scatter": "torch_scatter",
    "torch_sparse": "torch_sparse",
    "torch_spline_conv": "torch_spline_conv",
    "pyg": "pyg_lib",
}
MEASURED_NAMESPACES = ("aten", "prim", "quantized")
# The compiler defines it in TorchScript, so it has no schema. Source: builtin_functions.cpp.
BUILT_IN = ("list_with_default",)


@functools.cache
def _accepts(torch: Profile, call: OperatorCall) -> bool:
    for overload in (torch.get("operators", call.namespace, call.name) or "").split(";"):
        if overload:
            span, *keywords = overload.split()
            arity = Arity.parse(span)
            extra = len(call.keywords - {*keywords, "out"})  # positional ones given by name
            if arity.admits(call.arguments + extra):
                return True
    return call.name in BUILT_IN


def _lists_operators(torch: Profile) -> bool:
    return torch.get("operators", "aten", "add") is not None


def _problems(torch: Profile, record: ScriptRecord) -> Iterator[tuple[str, str | None]]:
    forms = [name for name in record.constructs if name.startswith(("data.pkl", "model.json"))]
    # The constructs were measured in the form with data.pkl, so they say nothing of the other.
    others = sorted(record.constructs.difference(forms)) if "data.pkl" in forms else ()
    for construct in (*forms, *others):
        if (outcome := torch.loading("script", construct)) != "ok":
            what = (
                "this form of TorchScript" if construct in forms else f"TorchScript's {construct}"
            )
            yield f"doesn't read {what}", error_of(outcome)
            return
    lister = next(filter(_lists_operators, (torch, *profile.releases("torch"))))
    calls = (call for call in record.operators if call.namespace in MEASURED_NAMESPACES)
    lacking = {f"{call.namespace}::{call.name}" for call in calls if not _accepts(lister, call)}
    if lacking and "data.pkl" in forms:
        yield f"has no {wording.some(sorted(lacking))} with these arguments", None


def _needed_extensions(record: ScriptRecord) -> dict[str, list[str]]:
    """The operators and classes that are not torch's own, by their namespace."""
    names = {f"{call.namespace}::{call.name}" for call in record.operators}
    names |= {name.replace(".", "::") for name in record.custom_classes if name[:4] != "rnn."}
    found: dict[str, list[str]] = {}
    for name in sorted(names):
        if (namespace := name.partition("::")[0]) not in MEASURED_NAMESPACES:
            found.setdefault(namespace, []).append(name)
    return found


def _check_extension(case: Case, package: str, names: list[str]) -> Finding:
    from ckptdoctor.environments import package_search

    needs, installation = f"it needs {wording.some(names)}", case.environment.installation
    error = f"RuntimeError: Unknown builtin op: {names[0]}"
    advice = (f"put `import {package}` before the load",)
    imports = package_search.imported_packages(case.script_text)
    is_imported = package in (imports or ())
    if installation is None and not (is_imported and case.environment.declares(package)):
        # The survey of torch's releases declares no library, and takes each to be there.
        if is_imported and case.resolve(Global(package, "__name__")).status is Status.FOUND:
            return checked(f"the program imports {package}", Evidence.SOURCE)
        return SCRIPT_UNKNOWN.finding(f"{needs}, which {package} provides", advice=advice)
    if case.lacks_package(package):
        advice = (f"install {package}, and import it before the load",)
        message = f"{needs}, and {package} is not installed"
        return SCRIPT_EXTENSION.finding(message, error_text=error, advice=advice)
    if is_imported:
        folder = case.environment.package(package)
        if folder and all(package_search.has_operator(folder, name) for name in names):
            return checked(
                f"the program imports {package}, which has its operators", Evidence.SOURCE
            )
        return SCRIPT_UNKNOWN.finding(f"{needs}, and this {package} may not have that")
    if imports is not None and imports <= {"torch", "numpy", *sys.stdlib_module_names}:
        message = f"{needs}, and the program doesn't import {package}"
        return SCRIPT_EXTENSION.finding(message, error_text=error, advice=advice)
    return SCRIPT_UNKNOWN.finding(
        f"{needs}, so it loads only after `import {package}`",
        advice=(*advice, "name the program with --script") if imports is None else advice,
        notes=(f'without that, the load says "{error}"',),
    )


def _check_extensions(case: Case, record: ScriptRecord) -> Iterator[Finding]:
    for namespace, names in _needed_extensions(record).items():
        if namespace in EXTENSIONS:
            yield _check_extension(case, EXTENSIONS[namespace], names)
        else:
            message = f"it needs the extension that provides {wording.some(names)}"
            yield SCRIPT_UNKNOWN.finding(message, advice=(SCRIPT_UNKNOWN.cure,))


@check_record(ScriptRecord)
def script(case: Case, record: ScriptRecord) -> Iterator[Finding]:
    torch = case.torch
    if torch is None or case.call.loader not in (JIT_LOAD, TORCH_LOAD):
        return
    for problem, error in _problems(torch, record):
        readers = profile.spans("torch", lambda other: not any(_problems(other, record)))
        yield SCRIPT_UNSUPPORTED.finding(
            f"{torch} {problem}",
            error_text=error,
            advice=(f"use torch {readers}",) if readers else (),
            flags=("--state-dict", "--loader", TORCH_LOAD) if case.facts.pickle else (),
        )
    yield from _check_extensions(case, record)
    if record.unparsed:
        yield SCRIPT_UNKNOWN.finding("its code can't be analysed", member=record.unparsed)
