"""Whether `load_from_checkpoint` reads a checkpoint, and whether a run can resume from it."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.lightning import (
    STANDALONE,
    STANDALONE_LOAD,
    UNIFIED,
    VERSION_KEY,
    cures,
    releases,
)
from ckptdoctor.libraries.lightning.read import ARGUMENTS, Checkpoint
from ckptdoctor.model.facts import Global, PickleFacts
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules import registry
from ckptdoctor.rules.case import Amendment, Case, NameLookup
from ckptdoctor.rules.checks.evidence import checked, not_checked
from ckptdoctor.rules.checks.loaders import RELEASE_UNKNOWN, undecided
from ckptdoctor.rules.checks.weights_only import WEIGHTS_ONLY
from ckptdoctor.rules.rule import Rule, Stage, check_pickle

LAYOUT = Rule(
    "lightning-layout",
    Stage.VALUES,
    Verdict.FAILS,
    "the file lacks what `load_from_checkpoint` reads",
    "It reads `state_dict`, and `hyper_parameters` as a mapping. From 1.9 on it also needs "
    f"`{VERSION_KEY}`, and upgrades an older checkpoint by its `epoch`, `global_step` and `loops`.",
    "Build the model yourself, and give it the weights with `torch.load` and `load_state_dict`.",
    (r"KeyError: '(pytorch-lightning_version|state_dict|global_step|loops)'",),
)
INSTANTIATOR = Rule(
    "lightning-instantiator",
    Stage.VALUES,
    Verdict.FAILS,
    "Lightning won't call the function that is to build the model",
    "LightningCLI stores the name of such a function among the hyperparameters. The reader imports "
    "it, and from 2.6.6 on accepts only its own.",
    "Load it with the package that saved it: `lightning` or `pytorch_lightning`.",
    (r"The instantiator .* is not in the allowlist",),
)
NO_RESUMING = Rule(
    "lightning-no-resuming",
    Stage.USE,
    Verdict.LOADS,
    "the checkpoint has the model, and not the state of its training",
    "`save_weights_only=True` leaves out the optimizers and schedulers. `load_from_checkpoint` "
    "doesn't need them, but `Trainer.fit(ckpt_path=...)` raises without them.",
    "To train on, load the model with `load_from_checkpoint`, and start a new run with it.",
    (r"Trying to restore (optimizer|learning rate scheduler|training) state but checkpoint",),
    is_note=True,
)

# Source: `_migration_index`. By the first version that needs no such upgrade: the keys it reads.
UPGRADES = (
    (Version("1.6.0"), ("epoch", "global_step")),
    (Version("1.6.5"), ("global_step", "loops")),
)
TRAINING_KEYS = ("optimizer_states", "lr_schedulers")
BY_HAND = ("build the model yourself, and load the weights with torch.load and load_state_dict",)


def _lacking(release: Release, key: str, why: str = "") -> Finding:
    message = f"the file has no entry {key}, which {release} reads{why}"
    return LAYOUT.finding(message, error_text=f"KeyError: '{key}'", advice=BY_HAND)


def _check_upgrade(release: Release, checkpoint: Checkpoint) -> Iterator[Finding]:
    if VERSION_KEY not in checkpoint.keys:
        yield _lacking(release, VERSION_KEY)
        return
    try:
        version = Version(checkpoint.version or "")
    except InvalidVersion:
        yield LAYOUT.finding(f"{VERSION_KEY} is no version", key_path=VERSION_KEY, advice=BY_HAND)
        return
    needed = next((keys for first, keys in UPGRADES if version < first), ())
    if lacking := [key for key in needed if key not in checkpoint.keys]:
        yield _lacking(release, lacking[0], f" to upgrade a checkpoint of {version}")


def _check_instantiator(case: Case, release: Release, path: str) -> Iterator[Finding]:
    packages = ("pytorch_lightning", releases.package_of(release))
    is_own = path in [f"{package}.cli.instantiate_module" for package in packages]
    where = f"{ARGUMENTS}._instantiator"
    if release.numbers >= releases.FIRST_TO_LIMIT_INSTANTIATORS and not is_own:
        message = f"{release} refuses to build the model with {path[:100]}"
        yield INSTANTIATOR.finding(message, key_path=where, advice=(INSTANTIATOR.cure,))
    elif case.resolve(Global.parse(path)).status in (Status.NO_MODULE, Status.NO_NAME):
        message = f"{path[:100]} is to build the model, and the target doesn't have it"
        yield INSTANTIATOR.finding(message, key_path=where, advice=(INSTANTIATOR.cure,))
    elif not is_own and path != "lightning.pytorch.cli.instantiate_module":
        message = f"{release} would call {path[:100]}, which the file names, to build the model"
        yield INSTANTIATOR.doubt(message, key_path=where)


def _check_layout(case: Case, release: Release, checkpoint: Checkpoint) -> Iterator[Finding]:
    if "state_dict" not in checkpoint.keys:
        yield _lacking(release, "state_dict")
    elif release.numbers >= releases.FIRST_TO_MIGRATE:
        yield from _check_upgrade(release, checkpoint)
    if not checkpoint.has_mapping_of_arguments:
        yield LAYOUT.finding(f"{ARGUMENTS} is no mapping", key_path=ARGUMENTS, advice=BY_HAND)
    if checkpoint.instantiator and release.numbers >= releases.FIRST_WITH_INSTANTIATORS:
        yield from _check_instantiator(case, release, checkpoint.instantiator)


def _check_other_package(case: Case, release: Release) -> Iterator[Finding]:
    """Which of the two packages the user's code imports is not known."""
    other = case.environment.release_of(STANDALONE)
    if release.library != UNIFIED or other is None or case.is_restricted:
        return
    given = case.call.weights_only if release.numbers >= releases.FIRST_WITH_ARGUMENT else None
    weights_only = releases.weights_only_in(other, given)
    call = replace(case.call, weights_only=weights_only, made_by=STANDALONE_LOAD.name)
    theirs = replace(case, call=call)
    if theirs.is_restricted and any(f.code == WEIGHTS_ONLY.code for f in registry.apply(theirs)):
        yield RELEASE_UNKNOWN.finding(
            f"{release} reads the file, and {other}, which is also there, refuses it",
            advice=(f"if your code imports that one, pass --loader {STANDALONE_LOAD.name}",),
        )


@check_pickle
def checkpoints(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    if not releases.is_its_call(case):
        return
    release, found = releases.release_in(case), pickle.shapes_of(Checkpoint)
    if release is None:
        yield not_checked(case, "how Lightning calls torch.load", "its release is not known")
        return
    if not releases.OLDEST_READ <= release.numbers[:2] <= releases.NEWEST_READ:
        yield from undecided(case, release.library, "each release calls torch.load in its own way")
    if not found:
        if release.numbers >= releases.FIRST_TO_MIGRATE:
            yield _lacking(release, VERSION_KEY)
        else:
            yield LAYOUT.doubt("Lightning didn't save this file, so it may lack a state_dict entry")
        return
    checkpoint = found[0][0]
    faults = list(_check_layout(case, release, checkpoint))
    yield from faults or [checked(f"it has the entries that {release} reads", Evidence.TABLE)]
    yield from _check_other_package(case, release)
    if not faults and (lacking := [key for key in TRAINING_KEYS if key not in checkpoint.keys]):
        yield NO_RESUMING.finding(f"a run can't resume from it, as it has no {lacking[0]}")


@NameLookup
def names(case: Case, name: Global) -> Symbol | None:
    release = releases.release_in(case) if releases.is_its_call(case) else None
    if release is None:
        return None
    package, module = releases.package_of(release), name.module
    if name.package == "pytorch_lightning" and release.numbers >= releases.FIRST_TO_REDIRECT:
        module = package + module.removeprefix(name.package)
    first = releases.PATCHED_NAMES.get(Global(module.removeprefix(f"{package}."), name.name))
    if first and module.startswith(package) and release.numbers >= first:
        return Symbol(Status.FOUND, str(release))
    return case.resolve(Global(module, name.name)) if module != name.module else None


AMENDMENT = Amendment(cures.amend)
