"""How each release of Lightning calls `torch.load`.

Source, in the wheels from 1.0.8 to 2.6.6: `_load` in utilities/cloud_io.py, core/saving.py, and
`pl_legacy_patch` in utilities/migration.
"""

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.common import torch_calls
from ckptdoctor.libraries.lightning import LOAD, STANDALONE, STANDALONE_LOAD, UNIFIED
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.facts import Global
from ckptdoctor.rules.case import Case

OLDEST_READ, NEWEST_READ = (1, 0), (2, 6)
FIRST_UNIFIED = (1, 8)  # before, the name `lightning` was another project's
FIRST_TO_MIGRATE = (1, 9)
FIRST_TO_KEEP_DEVICES = (2, 0, 2)
FIRST_TO_REDIRECT = (2, 0, 7)  # `lightning` then reads the names of `pytorch_lightning` as its own
FIRST_TO_MOVE_OFF_ABSENT_DEVICES = (2, 1)
FIRST_WITH_INSTANTIATORS = (2, 3)
FIRST_TO_TRUST = (2, 4)  # it passes weights_only=False
FIRST_WITH_ARGUMENT = (2, 6)  # it hands on its own `weights_only`, which defaults to None
FIRST_TO_LIMIT_INSTANTIATORS = (2, 6, 6)
MOVED_DEVICES = ("cuda", "mps", "xla")
# Names that exist only during the load, and the first release that makes each.
PATCHED_NAMES = {
    Global("utilities.argparse", "_gpus_arg_default"): (1, 5),
    Global("utilities.argparse_utils", "_gpus_arg_default"): (1, 5),
    Global("utilities.enums", "_FaultTolerantMode"): (2, 0, 6),
}


def is_its_call(case: Case) -> bool:
    return case.call.made_by in (LOAD.name, STANDALONE_LOAD.name)


def release_in(case: Case) -> Release | None:
    """That of `lightning` if the target has it, as it brings `pytorch-lightning` along."""
    unified = case.environment.release_of(UNIFIED)
    is_standalone = STANDALONE_LOAD.name in (case.call.loader, case.call.made_by)
    if unified and unified.numbers >= FIRST_UNIFIED and not is_standalone:
        return unified
    return case.environment.release_of(STANDALONE)


def package_of(release: Release) -> str:
    return "lightning.pytorch" if release.library == UNIFIED else "pytorch_lightning"


def weights_only_in(release: Release, given: bool | None) -> bool | None:
    if release.numbers >= FIRST_WITH_ARGUMENT:
        return given
    return False if release.numbers >= FIRST_TO_TRUST else None


def _map_location_in(release: Release, case: Case) -> str | None:
    if release.numbers < FIRST_TO_KEEP_DEVICES:
        return "cpu"
    kinds = {tag.partition(":")[0] for tag, _ in case.facts.devices} - {"cpu"}
    if release.numbers < FIRST_TO_MOVE_OFF_ABSENT_DEVICES or not kinds:
        return None
    are_moved = all(kind in MOVED_DEVICES and not case.environment.devices(kind) for kind in kinds)
    return "cpu" if are_moved else None


def inner_call(case: Case) -> LoadCall:
    """Without a known release it is the most lenient call, and the rules leave the verdict open."""
    release, given = release_in(case), case.call
    if release is None:
        return torch_calls.torch_load(case, given.map_location or "cpu", False)
    map_location = given.map_location or _map_location_in(release, case)
    return torch_calls.torch_load(case, map_location, weights_only_in(release, given.weights_only))
