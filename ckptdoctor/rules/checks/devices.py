"""Whether the machine has the devices that the tensors were saved on."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.call import JIT_LOAD, TORCH_LOAD
from ckptdoctor.model.facts import Format, Use
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import Fix, Form, Retag, Rewrite
from ckptdoctor.rules.case import Case, error_of
from ckptdoctor.rules.rule import Rule, Stage, check
from ckptdoctor.runtime import wording

DEVICE_MISSING = Rule(
    "device-missing",
    Stage.VALUES,
    Verdict.FAILS,
    "a tensor was saved on a device that the machine lacks",
    "Each storage is tagged with its device, such as `cuda:3`, and is restored there. "
    "`map_location` overrides that, except for tensors in a plain pickle and from XLA.",
    'Pass `map_location="cpu"`, or run `convert`.',
    (
        r"Attempting to deserialize object on",
        r"don't know how to restore data location|Storage device not recognized",
        r"invalid device ordinal|from the '(XLA|CUDA|MPS)\w*' backend",
    ),
)
DEVICE_UNKNOWN = Rule(
    "device-unknown",
    Stage.VALUES,
    Verdict.UNKNOWN,
    "whether the machine has a device could not be told",
    "A plug-in such as torch_xla provides it, or asking torch for it failed.",
    'Pass `map_location="cpu"`, or declare the device in `--target`.',
)
# Rebuilt by functions that name the device themselves, so `map_location` doesn't reach them.
_OWN_DEVICE = (Form.DEVICE_TENSOR_FROM_NUMPY, Form.DEVICE_TENSOR_FROM_CPU)


def _judge(
    case: Case, torch: Profile, tag: str, use: Use, fixes: tuple[Fix, ...]
) -> Iterator[Finding]:
    kind, _, index = tag.partition(":")
    outcome = torch.loading("devices", f"tag {kind}")
    if kind == "cpu" or (kind == "meta" and outcome == "ok"):
        return
    is_known = torch.loading("devices", f"object {kind}") != "fails" or kind == "npu"
    count = case.environment.devices(kind) if is_known and kind != "meta" else 0
    where = "map_location asks for" if not fixes else "tensors were saved on"
    advice = ('pass map_location="cpu"',) if all(isinstance(f, Retag) for f in fixes) else ()
    if count is None:
        message = f"{where} {tag}, and whether there is one can't be told"
        yield DEVICE_UNKNOWN.finding(message, offset=use.offset, advice=advice)
    elif (int(index) if index.isascii() and index.isdecimal() and len(index) < 9 else 0) >= count:
        has = f"only {wording.count(count, f'{kind} device')}" if count else f"no {kind} device"
        yield DEVICE_MISSING.finding(
            f"{where} {tag}, and the machine has {has}",
            offset=use.offset,
            error_text=None if count else error_of(outcome),
            advice=advice,
            fixes=fixes,
        )


@check
def devices(case: Case) -> Iterator[Finding]:
    torch, call, facts = case.torch, case.call, case.facts
    if torch is None:
        return
    own = tuple(Rewrite(form) for form in _OWN_DEVICE if form.value in case.forms)
    mapped = call.map_location if call.loader in (TORCH_LOAD, JIT_LOAD) else None
    if mapped and facts.devices:
        yield from _judge(case, torch, mapped, Use(), ())
    # Source: torch/_utils.py. Only the zip reader tells `_get_restore_location` the map_location.
    is_reached = torch.has("torch._utils", "_get_restore_location") and facts.format is Format.ZIP
    for tag, use in facts.devices:
        is_own = own and not tag.startswith(("cuda", "mps", "xpu"))
        if mapped is None or (is_own and not is_reached):
            for finding in _judge(case, torch, tag, use, own if is_own else (Retag(tag, "cpu"),)):
                yield replace(finding, fixes=()) if facts.format is Format.TORCHSCRIPT else finding
