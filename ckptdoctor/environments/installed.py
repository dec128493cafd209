"""The environment of a real interpreter, and the choice of one when the user names none."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ckptdoctor.environments.environment import Environment, Installation, Target, Variant
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.errors import UsageError
from ckptdoctor.runtime.system_memory import total_memory

SECONDS = 120
INSIDE_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
VARIABLES = ("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
# Devices that a plug-in adds to torch. Whether the program imports it can't be seen from here.
PLUG_INS = {"xla": "torch-xla", "npu": "torch-npu", "hpu": "habana-torch-plugin"}
_VERSION = re.compile(r"""^\s*(?:__version__|version|"version")\s*[=:]\s*["'](\d[^"']*)""", re.M)


def interpreter_of(name: str) -> str:
    """Links are kept, because a venv's interpreter is one."""
    name = os.path.expanduser(name)
    inside = (os.path.join(name, *relative.split("/")) for relative in INSIDE_FOLDER)
    found = next(filter(os.path.isfile, inside), None) or shutil.which(name)
    if found is None:
        raise UsageError(f"{name} is no Python interpreter and no folder of an environment")
    return os.path.abspath(found)


def run_script(
    interpreter: str, script: str, arguments: Sequence[str], **options: Any
) -> "subprocess.CompletedProcess[bytes]":
    """Pipes a script into an interpreter in an empty folder, so that no file shadows a module."""
    with open(script, "rb") as stream, tempfile.TemporaryDirectory() as empty:
        command = [interpreter, "-B", "-", *arguments]
        return subprocess.run(
            command, input=stream.read(), cwd=empty, capture_output=True, **options
        )


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def child_variables() -> dict[str, str]:
    """For an interpreter that starts in another folder."""
    variables = dict(os.environ)
    if search := variables.get("PYTHONPATH"):
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search.split(os.pathsep)))
    return variables


def _probe(interpreter: str, *arguments: str) -> Any:
    script, variables = os.path.join(os.path.dirname(__file__), "probe.py"), child_variables()
    try:
        run = run_script(interpreter, script, arguments, env=variables, timeout=SECONDS)
    except OSError as error:
        raise UsageError(f"can't run {interpreter}: {error.strerror}") from error
    except subprocess.TimeoutExpired:
        raise UsageError(f"{interpreter} gave no answer in {SECONDS} seconds") from None
    try:
        return json.loads(run.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        said = last_line(run.stderr) or "no output"
        raise UsageError(f"{interpreter} doesn't answer as Python would: {said}") from None


def _package_file(installation: Installation, package: str, *names: str) -> str | None:
    """The text of some files of an installed package; None if it is not installed."""
    places = [os.path.join(entry, package) for entry in installation.path]
    for folder in places + [place for name, place in installation.editable if name == package]:
        if os.path.isfile(os.path.join(folder, "__init__.py")):
            texts = []
            for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
                with open(path, encoding="utf-8", errors="replace") as stream:
                    texts.append(stream.read())
            return "\n".join(texts)
    return None


def distributions(installation: Installation) -> Iterator[tuple[str, str, Any]]:
    """Yields the canonical name, version and `Distribution` of each that no earlier one hides."""
    from importlib import metadata

    from packaging.utils import canonicalize_name

    seen = set()
    for distribution in metadata.distributions(path=list(installation.path)):
        fields = distribution.metadata
        if fields and "Name" in fields and "Version" in fields:
            if (name := canonicalize_name(fields["Name"])) not in seen:
                seen.add(name)
                yield name, fields["Version"], distribution


def _libraries(installation: Installation) -> Mapping[str, str]:
    return {name: version for name, version, _ in distributions(installation)}


def _version(installation: Installation, package: str) -> str | None:
    """Read from the package's own files, because importing it takes seconds."""
    text = _package_file(installation, package, "version.py", "_version.py")
    if text is None:
        return None
    found = _VERSION.search(text)
    version = found[1] if found else _libraries(installation).get(package)
    if not version:
        raise UsageError(f"the {package} of {installation.interpreter} doesn't say its version")
    return version


def _profiles(interpreter: str, package: str, version: str) -> tuple[Profile, ...]:
    known = profile.around(package, version)
    if known[0].is_assumed:
        from ckptdoctor.knowledge import measuring

        if measured := measuring.on_the_spot(interpreter, package, version):
            return (measured,)
    return known


def _devices(installation: Installation, system: str, kind: str) -> int | None:
    if kind in PLUG_INS:
        return None if PLUG_INS[kind] in _libraries(installation) else 0
    build = _package_file(installation, "torch", "version.py") or ""
    has_gpu_code = re.search(r"^(cuda|hip)\b.*= *['\"]\d", build, re.MULTILINE)
    if (kind == "cuda" and not has_gpu_code) or (kind == "mps" and system != "macos"):
        return 0
    if kind not in ("cuda", "mps", "xpu", "mtia"):
        return None
    try:
        return int(_probe(installation.interpreter, kind))
    except UsageError:
        return None


def target_of(name: str) -> Target:
    interpreter = interpreter_of(name)
    said = _probe(interpreter)
    if not isinstance(said, dict) or "editable" not in said:
        raise UsageError(f"{interpreter} doesn't answer as Python would")
    on = (v for v in VARIABLES if os.environ.get(v, "").lower() in ("1", "y", "yes", "true"))
    editable = tuple((module, place) for module, place in said["editable"])
    where = Installation(interpreter, tuple(said["path"]), editable, said["hooks"], frozenset(on))
    system = {"win32": "windows", "darwin": "macos"}.get(said["platform"], "linux")
    versions = {package: _version(where, package) for package in ("torch", "numpy")}
    versions["python"] = said["python"]
    known = {p: _profiles(interpreter, p, version) for p, version in versions.items() if version}
    environment = Environment(
        known["python"][0],
        known["torch"][0] if "torch" in known else None,
        known["numpy"][0] if "numpy" in known else None,
        system,
        functools.cache(functools.partial(_devices, where, system)),
        functools.cache(functools.partial(_libraries, where)),
        where,
        functools.cache(total_memory),
    )
    others: dict[str, Any] = {package: pair[1] for package, pair in known.items() if len(pair) > 1}
    variants = [Variant(environment, is_neighbour=bool(others))]
    for package, other in others.items():
        variants.append(Variant(replace(environment, **{package: other}), is_neighbour=True))
    return Target(f"{environment} ({interpreter})", tuple(variants))


def _candidates() -> Iterator[str]:
    yield from filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    yield sys.executable
    yield from filter(None, map(shutil.which, ("python", "python3")))


def default() -> Target:
    """The active environment, else the first interpreter that has torch, else the first at all."""
    found: list[Target] = []
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    for candidate in dict.fromkeys(_candidates()):
        try:
            found.append(target_of(candidate))
        except UsageError:
            continue
        is_ours = os.path.realpath(candidate) == os.path.realpath(sys.prefix)
        if found[-1].environment.torch or (candidate == active and not is_ours):
            return found[-1]
    if not found:
        raise UsageError("no Python interpreter answers; name one with --python")
    return found[0]
