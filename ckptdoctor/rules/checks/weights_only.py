"""What the restricted unpickler of `weights_only=True` refuses, by release."""

import keyword
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ckptdoctor.environments.symbols import Status
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model import dtypes
from ckptdoctor.model.call import TORCH_LOAD
from ckptdoctor.model.facts import CallShape, Format, Global, PickleFacts, Use
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import ChangeContainer, DecodeStrings, Fix, Form, PlainOpcodes, Rewrite
from ckptdoctor.rules import moved_names
from ckptdoctor.rules.case import Case, error_of
from ckptdoctor.rules.checks.trust import dangerous_names
from ckptdoctor.rules.rule import Rule, Stage, check, check_pickle
from ckptdoctor.runtime import wording

WEIGHTS_ONLY = Rule(
    "weights-only",
    Stage.VALUES,
    Verdict.FAILS,
    "`weights_only` refuses a name or an opcode",
    "From torch 2.6 on, `torch.load` by default accepts only tensors and plain containers, in the "
    "opcodes of protocol 2. Any protocol 4 file fails, and so does a numpy number or a Namespace.",
    "Allow the names with the lines that the finding gives, or `convert --plain`. Pass "
    "`weights_only=False` only for a file that you trust.",
    (
        r"Weights only load failed|WeightsUnpickler error",
        r"Unsupported (global|class)|Cannot use ``weights_only=True``",
    ),
)
NO_SUCH_ARGUMENT = Rule(
    "weights-only-argument",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this torch has no `weights_only` argument",
    "It came with torch 1.13. Older releases hand it on to the unpickler, which rejects it.",
    "Leave the argument out. The file is not at fault.",
    (r"'weights_only' is an invalid keyword|unexpected keyword argument 'weights_only'",),
)

TRUST_ADVICE = "if you trust the file, pass weights_only=False"
# At protocol 2, the values of these opcodes become calls.
_SPELLED_AS_CALLS = {"FROZENSET": "builtins.frozenset", "ADDITEMS": "builtins.set"}
# Source: torch/_weights_only_unpickler.py.
BLOCKED_MODULES = ("sys", "os", "posix", "nt")
ALWAYS_BUILT = ("Tensor", "Parameter", "OrderedDict")
ALWAYS_FILLED = ("collections.OrderedDict", "collections.Counter")
# The class whose state is set, where a function makes the object.
MADE_BY = {
    "_reconstruct": "numpy.ndarray",
    "__randomstate_ctor": "numpy.random.mtrand.RandomState",
    "__generator_ctor": "numpy.random._generator.Generator",
}
_DTYPE_CLASSES = {"U": "Str", "S": "Bytes", "O": "Object", "V": "Void", "M": "DateTime64"}
_DTYPE_CLASSES["m"] = "TimeDelta64"
# Forms with an equal one that needs no refused name.
_AVOIDABLE = {
    "torch.torch_version.TorchVersion": Form.TORCH_VERSION,
    "torch.storage._load_from_bytes": Form.NESTED_STORAGE,
    "torch._utils._rebuild_xla_tensor": Form.DEVICE_TENSOR_FROM_NUMPY,
    "torch._utils._rebuild_sparse_csr_tensor": Form.SPARSE_CSR_FUNCTION,
    "torch.tensor._rebuild_from_type": Form.SUBCLASS_V1,
    "torch._tensor._rebuild_from_type": Form.SUBCLASS_V1,
}
PLAIN_PACKAGES = (
    "numpy", "argparse", "pathlib", "collections", "types", "omegaconf", "easydict",
    "builtins", "_codecs", "datetime", "yacs", "ml_collections", "munch", "addict",
)  # fmt: skip


def _trust(case: Case) -> tuple[str, ...]:
    return () if dangerous_names(case.facts) else (TRUST_ADVICE,)


def _dtype_classes(case: Case) -> Iterator[Global]:
    """From numpy 1.20 on each dtype has a class, which must be allowed before its state is set."""
    numpy = case.environment.numpy
    for form in case.forms if numpy and numpy.has("numpy.dtypes", ".") else ():
        if (code := form.removeprefix("numpy dtype ")) != form:
            known = dtypes.BY_NUMPY.get(code)
            name = known.name.title().replace("Ui", "UI") if known else _DTYPE_CLASSES.get(code)
            yield Global("numpy.dtypes", f"{name or 'LongDouble'}DType")


def _needed_names(case: Case, pickle: PickleFacts, limits: Mapping[str, str]) -> dict[Global, Use]:
    spellings = dict(pickle.spellings) if limits["python 2 names"] != "ok" else {}
    needed = {spellings.get(name, name): use for name, use in pickle.names}
    for shape, use in pickle.calls:
        if shape.state and shape.callee and shape.callee.name in MADE_BY:
            needed.setdefault(Global.parse(MADE_BY[shape.callee.name]), use)
    return needed | dict.fromkeys(_dtype_classes(case), Use())


def _allowing_lines(case: Case, torch: Profile, names: list[Global]) -> tuple[str, ...]:
    """The code that allows the names, if there is such code."""
    limits = torch.section("loading", "weights_only")
    steps = [step for name in names for step in str(name).split(".")]
    if limits["new and build of an allowed class"] != "ok" or dangerous_names(case.facts):
        return ()
    if not all(step.isidentifier() and not keyword.iskeyword(step) for step in steps):
        return ()
    items, modules = [], set()
    for name in names:
        here, is_numpy_2 = name, bool(case.resolve(Global("numpy", "bool")).is_class)
        # The objects of numpy 2 say `numpy._core`, and those of numpy 1 `numpy.core`.
        if name.module.startswith("numpy.core" if is_numpy_2 else "numpy._core"):
            here = next(moved_names.other_names(name), name)
        if case.resolve(here).status in (Status.NO_MODULE, Status.NO_NAME):
            return ()
        if here != name and limits["allowed under another name"] != "ok":
            return ()
        modules.add(here.module)
        items.append(str(name) if here == name else f'({here}, "{name}")')
    imports = ", ".join(sorted(modules | {"torch"}))
    return (f"import {imports}; torch.serialization.add_safe_globals([{', '.join(items)}])",)


def _refusal(shape: CallShape, is_default: bool, limits: Mapping[str, str]) -> str | None:
    """Why an object of an allowed class can't be made in the way that the file makes it."""
    name = shape.callee.name if shape.callee else ""
    custom = limits["new and build of an allowed class"]
    if shape.new and name != "Parameter":
        if (limits["new of a default name"] if is_default else custom) != "ok":
            return "is made through __new__"
    if shape.state and not name.endswith(ALWAYS_BUILT):
        if (limits["build of a default name"] if is_default else custom) != "ok":
            return "has a state to set"
        if shape.state == "slots" and limits["build of slots"] != "ok":
            return "has slots to set"
    is_filled = shape.items and str(shape.callee) not in ALWAYS_FILLED
    if is_filled and limits["items of an allowed class"] != "ok":
        return "is filled like a dict"
    if shape.appends and limits["appends to an allowed class"] != "ok":
        return "is filled like a list"
    return None


def _refused_names(case: Case, torch: Profile, pickle: PickleFacts) -> dict[Global, Use]:
    limits = torch.section("loading", "weights_only")
    defaults = torch.section("loading", "weights_only names")
    can_add = limits["new and build of an allowed class"] == "ok"
    added = case.call.safe_globals if can_add else frozenset()
    if limits["allowed name in os"] != "ok":
        added = frozenset(n for n in added if n.rpartition(".")[0] not in BLOCKED_MODULES)
    return {
        name: use
        for name, use in _needed_names(case, pickle, limits).items()
        if defaults.get(str(name)) != "yes" and str(name) not in added
    }


def names_without_equal_form(case: Case) -> set[Global]:
    """Those that `weights_only` refuses in this call, and that no `Rewrite` avoids."""
    if not (case.torch and case.unpickled and case.is_restricted):
        return set()
    refused = _refused_names(case, case.torch, case.unpickled)
    return {name for name in refused if str(name) not in _AVOIDABLE}


def _check_names(case: Case, torch: Profile, pickle: PickleFacts) -> Iterator[Finding]:
    limits = torch.section("loading", "weights_only")
    defaults = torch.section("loading", "weights_only names")
    refused = _refused_names(case, torch, pickle)
    obstacles = {
        shape.callee: (reason, use)
        for shape, use in pickle.calls
        if (reason := _refusal(shape, str(shape.callee) in defaults, limits))
    }
    if refused:
        first, use = next(iter(refused.items()))
        fixes: list[Fix] = [Rewrite(_AVOIDABLE[n]) for n in map(str, refused) if n in _AVOIDABLE]
        rest = [name for name in refused if str(name) not in _AVOIDABLE]
        if "nested storage" in case.forms:
            rest = [name for name in rest if name != ("_codecs", "encode")]
        if "device tensor from numpy" in case.forms:
            rest = [name for name in rest if name.package not in ("numpy", "_codecs")]
            fixes.append(Rewrite(Form.DEVICE_TENSOR_FROM_NUMPY))
        if case.call.sets_random_state and any(name.package == "numpy" for name in rest):
            rest = [name for name in rest if name.package not in ("numpy", "_codecs")]
            fixes.append(Rewrite(Form.NUMPY_RANDOM_STATE))
        flags = ["--state-dict"] if pickle.modules else []
        if any(name.package in PLAIN_PACKAGES for name in rest) or not pickle.modules:
            flags.append("--plain")
        lines = () if obstacles else _allowing_lines(case, torch, list(refused))
        yield WEIGHTS_ONLY.finding(
            f"weights_only in {torch} refuses {wording.some(refused)}",
            offset=use.offset,
            error_text=f"Unsupported global: GLOBAL {first} was not an allowed global by default",
            advice=(*(f"allow the names first: {line}" for line in lines), *_trust(case)),
            fixes=() if rest else tuple(fixes),
            flags=tuple(flags) if rest else (),
        )
    for callee, (reason, use) in obstacles.items():
        if callee not in refused:
            is_size = callee == ("torch", "Size")
            yield WEIGHTS_ONLY.finding(
                f"weights_only in {torch} refuses a {callee or 'value'} that {reason}",
                offset=use.offset,
                advice=_trust(case),
                fixes=(Rewrite(Form.SIZE_BY_NEW),) if is_size else (),
                flags=() if is_size else ("--plain",),
            )


def _refused_opcodes(case: Case, torch: Profile, pickle: PickleFacts, used: list[str]) -> Finding:
    is_python2 = any(name in ("BINSTRING", "STRING") for name in used)
    finding = WEIGHTS_ONLY.finding(
        f"weights_only in {torch} refuses the pickle's opcodes",
        details=(("file", f"protocol {pickle.protocol}, with {wording.some(used)}"),),
        error_text="Unsupported operand ...",
        advice=_trust(case),
        fixes=(PlainOpcodes(), DecodeStrings()) if is_python2 else (PlainOpcodes(),),
    )
    if "POP" in used or "POP_MARK" in used:
        note = "a value that contains itself through a tuple or a call has no form without them"
        return replace(finding, fixes=(), notes=(note,))
    defaults = torch.section("loading", "weights_only names")
    for name in (_SPELLED_AS_CALLS[opcode] for opcode in used if opcode in _SPELLED_AS_CALLS):
        if defaults.get(name) != "yes" and name not in case.call.safe_globals:
            return replace(finding, fixes=(), flags=("--plain",))
    return finding


@check_pickle
def restricted(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    torch = case.torch
    if torch is None or not case.is_restricted:
        return
    if case.facts.format is Format.TAR:
        if (outcome := torch.loading("weights_only", "tar")) != "ok":
            yield WEIGHTS_ONLY.finding(
                f"weights_only in {torch} refuses the tar format",
                error_text=error_of(outcome),
                advice=_trust(case),
                fixes=(ChangeContainer(case.containers),),
            )
    accepted = torch.section("loading", "weights_only opcodes")
    if refused := [name for name, _ in pickle.opcodes if name not in accepted]:
        yield _refused_opcodes(case, torch, pickle, refused)
    if use := case.forms.get("module source"):
        yield WEIGHTS_ONLY.finding(
            f"weights_only in {torch} refuses classes that are stored with their source code",
            offset=use.offset,
            advice=_trust(case),
            fixes=(Rewrite(Form.MODULE_SOURCE),),
        )
    yield from _check_names(case, torch, pickle)


@check
def argument(case: Case) -> Iterator[Finding]:
    def has_it(torch: Profile) -> bool:
        return bool(torch.section("loading", "weights_only"))

    is_passed = case.call.loader == TORCH_LOAD and case.call.weights_only is not None
    if is_passed and not case.call.made_by and case.torch and not has_it(case.torch):
        yield NO_SUCH_ARGUMENT.finding(
            f"torch.load in {case.torch} has no weights_only argument",
            error_text="TypeError: 'weights_only' is an invalid keyword argument",
            advice=("leave the argument out", f"use torch {profile.spans('torch', has_it)}"),
        )
