"""Whether `torch.jit.load` knows an archive's language and operators."""

import functools
from collections.abc import Iterator

from ckptdoctor.environments.symbols import Arity
from ckptdoctor.formats.torchscript import OperatorCall, ScriptRecord
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.call import JIT_LOAD, TORCH_LOAD
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case, error_of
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
    foreign = {c.namespace for c in record.operators if c.namespace not in MEASURED_NAMESPACES}
    foreign |= {name.partition(".")[0] for name in record.custom_classes} - {"quantized", "rnn"}
    if foreign:
        message = f"it needs the extension that provides {wording.some(sorted(foreign))}"
        yield SCRIPT_UNKNOWN.finding(message, advice=(SCRIPT_UNKNOWN.cure,))
    if record.unparsed:
        yield SCRIPT_UNKNOWN.finding("its code can't be analysed", member=record.unparsed)
