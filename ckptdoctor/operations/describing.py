"""What an environment reads, and what is known not to work in it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ckptdoctor.environments import installed
from ckptdoctor.environments.environment import MARKER_VALUES, Environment, Target
from ckptdoctor.knowledge.versions import numbers, spelled
from ckptdoctor.model.findings import Finding
from ckptdoctor.rules import conflicts
from ckptdoctor.rules.checks.containers import newest_version
from ckptdoctor.rules.checks.protocols import highest_protocol

ACCELERATORS = ("cuda", "mps", "xpu")


@dataclass(frozen=True)
class Description:
    label: str
    spec: str  # a `--target` that stands for it
    reads: tuple[tuple[str, str], ...]
    findings: tuple[Finding, ...] = ()


def _faults(environment: Environment, versions: dict[str, str]) -> Iterator[Finding]:
    if environment.installation is None:  # only what the target pins, not what fills its gaps
        yield from conflicts.known_bad(environment.libraries(), environment.os)
        return
    yield from conflicts.known_bad(versions, environment.os)
    python = environment.python.version
    markers = MARKER_VALUES[environment.os] | {
        "python_version": spelled(numbers(python)[:2]),
        "python_full_version": python,
        "extra": "",
    }
    requirements = {}
    for name, _, distribution in installed.distributions(environment.installation):
        if name in conflicts.LIBRARIES:
            requirements[name] = distribution.requires or []
    yield from conflicts.unmet(requirements, versions, markers)


def describe(target: Target) -> Description:
    environment = target.environment
    torch = environment.torch
    measured = (environment.python, torch, environment.numpy)
    versions = dict(environment.libraries()) | {r.package: r.version for r in measured if r}
    counts = {kind: environment.devices(kind) for kind in ACCELERATORS} if torch else {}
    device = next((f"{kind},gpus={count}" for kind, count in counts.items() if count), "cpu")
    pins = (f"{name}=={v}" if v[:1].isdecimal() else name for name, v in sorted(versions.items()))
    reads = [
        ("numpy", environment.numpy.version if environment.numpy else "not installed"),
        ("machine", f"{environment.os}, {device.replace(',gpus=', ' x ')}"),
        ("pickles", f"up to protocol {highest_protocol(environment.python)}"),
    ]
    if torch:
        newest = newest_version(torch, False)
        zips = f"zip up to archive version {newest}" if newest else "no zip"
        default = torch.loading("weights_only", "default")
        reads += [
            ("torch.load", f"the legacy and tar formats, and {zips}"),
            ("torch.save", f"writes the {torch.loading('writer', 'default')} format"),
            ("weights_only", f"{default} by default" if default else "no such argument"),
        ]
    if environment.installation and environment.installation.variables:
        reads.append(("variables", ", ".join(sorted(environment.installation.variables))))
    spec = ",".join((*pins, f"os={environment.os}", f"device={device}"))
    return Description(target.label, spec, tuple(reads), tuple(_faults(environment, versions)))
