"""Turns a declared target into the environments that it allows.

What a target leaves open is never taken from this machine. Every torch release that fits is
tried with the newest Python and numpy that it supports, on Linux without a GPU; then each open
part is varied on its own.
"""

import functools
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from packaging.specifiers import SpecifierSet

from ckptdoctor.environments import profile, specs, support
from ckptdoctor.environments.environment import SYSTEMS, Environment, Target, Variant
from ckptdoctor.environments.profile import Profile
from ckptdoctor.environments.tables import numbers
from ckptdoctor.model.errors import UsageError

DEVICES = ("cpu", "cuda", "mps", "xpu", "xla", "hpu", "npu", "mtia")
SYSTEM_NAMES = {"darwin": "macos", "mac": "macos", "osx": "macos", "win32": "windows"}
MARKER_VALUES = {
    "linux": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    "macos": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
    "windows": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
}


def _pin(specifier: str) -> str | None:
    pins = [s.version for s in SpecifierSet(specifier) if s.operator in ("==", "===")]
    return pins[0].removesuffix(".*") if pins and len(numbers(pins[0])) > 1 else None


def _allowed(package: str, alternatives: str) -> list[Profile]:
    found: list[Profile] = []
    for specifier in alternatives.split() or [""]:
        if pin := _pin(specifier):
            found += profile.around(package, pin)
            continue
        if specifier.startswith("==") and specifier[2:].isdecimal():
            specifier += ".*"
        wanted = SpecifierSet(specifier)
        for known in profile.releases(package):
            edges = [s.version for s in wanted if numbers(s.version)[:2] == known.minor]
            tried = [known.version, profile.short(known), *(e.removesuffix(".*") for e in edges)]
            if any(wanted.contains(version, prereleases=True) for version in tried):
                found.append(known)
    if not found:
        known_span = profile.spans(package, lambda _: True)
        raise UsageError(f"no {package} fits {alternatives}; the measured ones are {known_span}")
    return found


def _choice(wanted: Mapping[str, str], key: str, choices: Sequence[str]) -> str | None:
    value = wanted.get(key, "").lower()
    value = SYSTEM_NAMES.get(value, value)
    if value and value not in choices:
        raise UsageError(f"{key}={wanted[key]} is none of {', '.join(choices)}")
    return value or None


def _wanted(spec: str) -> dict[str, str]:
    """By name, specifiers. Spaces part alternatives, which arise where a marker can't be told."""
    entries = specs.entries(spec)
    plain = {name: value for name, value, marker in entries if marker is None}
    system = _choice(plain, "os", SYSTEMS)
    worlds = [
        MARKER_VALUES[name]
        | {"python_version": profile.short(python), "python_full_version": python.measured}
        | {"platform_machine": machine}
        for name in ([system] if system else SYSTEMS)
        for python in _allowed("python", plain.get("python", ""))
        for machine in ("x86_64", "arm64")
    ]
    wanted: dict[str, str] = {}
    for name, value, marker in entries:
        if marker is None or any(map(marker.evaluate, worlds)):
            joint = " " if marker or name in specs.SETTINGS else ","
            wanted[name] = joint.join(filter(None, (wanted.get(name), value)))
    return wanted


def _narrowed(allowed: list[Profile], supported: Sequence[Profile]) -> list[Profile]:
    """Newest first. A declared release counts even where no wheel was built for it."""
    minors = {known.minor for known in supported}
    return ([known for known in allowed if known.minor in minors] or allowed)[::-1]


def _variants(wanted: Mapping[str, str]) -> Iterator[Variant]:
    system, device = _choice(wanted, "os", SYSTEMS), _choice(wanted, "device", DEVICES)
    gpus = wanted.get("gpus", "1")
    if not (gpus.isascii() and gpus.isdecimal() and len(gpus) < 6):
        raise UsageError(f"gpus={gpus} is no count")
    device = device or ("cuda" if "gpus" in wanted else None)
    allowed = {name: _allowed(name, wanted.get(name, "")) for name in ("torch", "python", "numpy")}
    libraries = {
        name: "" if " " in value else _pin(value) or ""
        for name, value in wanted.items()
        if name not in specs.SETTINGS
    }
    is_between = any(len({p.version for p in some}) < len(some) for some in allowed.values())
    pythons = {python.minor for python in allowed["python"]}
    fitting = [t for t in allowed["torch"] if any(p.minor in pythons for p in support.pythons(t))]
    for torch in reversed(fitting or allowed["torch"]):
        some_pythons = _narrowed(allowed["python"], support.pythons(torch))
        numpys = functools.partial(support.numpys, torch)
        first = Environment(
            some_pythons[0],
            torch,
            _narrowed(allowed["numpy"], numpys(some_pythons[0]))[0],
            system or "linux",
            lambda kind: int(gpus) if kind == device else 0,
            lambda: libraries,
        )
        reason = str(torch) if len(allowed["torch"]) > 1 else None
        yield Variant(first, reason, is_between)
        changes: list[tuple[str, dict[str, Any]]] = []
        for python in some_pythons[1:]:
            numpy = _narrowed(allowed["numpy"], numpys(python))[0]
            changes.append((str(python), {"python": python, "numpy": numpy}))
        supported = list(itertools.chain.from_iterable(map(numpys, some_pythons)))
        changes += [(str(n), {"numpy": n}) for n in _narrowed(allowed["numpy"], supported)[1:]]
        changes += [(f"os={name}", {"os": name}) for name in SYSTEMS[1:] if not system]
        for what, change in changes:
            yield Variant(replace(first, **change), what, is_between)
        if not device:
            yield Variant(replace(first, devices=lambda kind: 1 << 16), "device", is_between)


def target_of(spec: str) -> Target:
    wanted = _wanted(spec)
    variants = tuple(_variants(wanted))
    exact = all(_pin(wanted.get(name, "").partition(" ")[0]) for name in ("torch", "python"))
    label = str(variants[0].environment) if exact and not os.path.isfile(spec) else spec
    return Target(label, variants)
