"""The parts of the environment that the user holds fixed."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import Version

from ckptdoctor.diagnosis.options import Options
from ckptdoctor.environments import declared, installed, specs, version_ranges
from ckptdoctor.environments.pins import Declaration, Pin
from ckptdoctor.environments.setups import Setup, setups_of

PYTHON, TORCH, NUMPY = "python", "torch", "numpy"
BASE = (TORCH, NUMPY, PYTHON)


@dataclass(frozen=True)
class Held:
    settings: Mapping[str, str]  # `os`, and perhaps `device` and `gpus`
    setups: Mapping[Version, Setup]  # for each Python that is allowed, such as 3.11; newest first

    @property
    def system(self) -> str:
        return self.settings["os"]

    @property
    def names(self) -> set[str]:
        return {name for setup in self.setups.values() for name in setup.selection.versions}

    def allows(self, python: Version, name: str, version: Version) -> bool:
        ranges = self.setups[python].selection.versions.get(name, version_ranges.ANY)
        return any(version_ranges.contains(clauses, str(version)) for clauses in ranges)

    def exact(self, python: Version, name: str) -> Version | None:
        ranges = self.setups[python].selection.versions.get(name, version_ranges.ANY)
        return version_ranges.parse_version(version_ranges.exact_version(ranges) or "")


def _base_of(interpreter: str) -> str:
    environment = installed.target_of(interpreter).environment
    releases = (environment.python, environment.torch, environment.numpy)
    pins = [f"{each.package}=={each.version}" for each in releases if each]
    return ",".join([*pins, f"os={environment.os}"])


def held_by(options: Options) -> Held:
    """All the targets hold together. An interpreter holds its Python, torch and numpy."""
    entries: list[Declaration] = []
    for spec in (*options.targets, *([_base_of(options.python)] if options.python else [])):
        entries += specs.entries(spec)
    settings = {"os": "linux"} | declared.settings_in(entries)
    pins = [entry for entry in entries if isinstance(entry, Pin)]
    setups: dict[Version, Setup] = {}
    for setup in setups_of(pins, [settings["os"]]):
        setups.setdefault(Version(".".join(map(str, setup.python.minor))), setup)
    return Held(settings, setups)
