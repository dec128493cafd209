"""The call that Trainer makes for each file of a checkpoint."""

from dataclasses import replace

from ckptdoctor.knowledge.versions import numbers
from ckptdoctor.libraries import peft, tokenizers
from ckptdoctor.libraries.common.source_files import from_source
from ckptdoctor.libraries.transformers.trainer import OPTIMIZER, RANDOM_STATE, SCALER, SCHEDULER
from ckptdoctor.libraries.transformers.trainer.installed import (
    InstalledTrainer,
    Loading,
    trainer_in,
)
from ckptdoctor.libraries.transformers.trainer.read import CheckpointRecord
from ckptdoctor.model.call import SAFETENSORS_LOAD, TORCH_LOAD, LoadCall
from ckptdoctor.model.facts import Part
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case

SAFE_TORCH = (2, 6)  # from which Trainer allows numpy's arrays, and which newer releases demand


def installed_trainer(case: Case) -> InstalledTrainer | None:
    return from_source(case.environment, "transformers", trainer_in)


def has_safe_torch(case: Case) -> bool:
    return case.torch is not None and numbers(case.torch.version) >= SAFE_TORCH


def _allowed_numpy(case: Case) -> frozenset[str]:
    """Source: `safe_globals`. torch knows a function by the module that this numpy has it in."""
    numpy = case.environment.numpy
    core = "_core" if numpy and numpy.minor >= (2,) else "core"
    names = (f"{core}.multiarray._reconstruct", "ndarray", "dtype", "dtypes.UInt32DType")
    return frozenset(f"numpy.{name}" for name in names)


def _torch_load(case: Case, member: str, loading: Loading | None) -> LoadCall:
    suffix, is_random = "." + member.rpartition(".")[2], bool(RANDOM_STATE.fullmatch(member))
    device = None if is_random or member in (SCHEDULER, SCALER) else "cpu"
    if loading is None:  # the release is not known, so only what no call could read is an error
        return replace(parts.trusting_load(case, "cpu"), suffix=suffix)
    call = LoadCall(TORCH_LOAD, suffix, device)
    if loading.passes_weights_only:
        call = parts.restricted_load(case, suffix, device)
    if loading.allows_numpy and has_safe_torch(case):
        call = replace(call, safe_globals=_allowed_numpy(case))
    return replace(call, sets_random_state=is_random)


def call_for(case: Case, member: str, record: CheckpointRecord) -> LoadCall | None:
    """None for weights that are judged with their model or adapter."""
    trainer = installed_trainer(case)
    if member in record.adapter_folders:
        return LoadCall(peft.LOADER)
    if RANDOM_STATE.fullmatch(member):
        return _torch_load(case, member, trainer.random_state if trainer else None)
    if member in (OPTIMIZER, SCHEDULER):
        return _torch_load(case, member, trainer.optimizer if trainer else None)
    if member == SCALER:
        return _torch_load(case, member, (trainer.scaler or trainer.optimizer) if trainer else None)
    if record.inner and member in record.inner.loaded_weight_files():
        return None
    if member.endswith(".safetensors"):
        return LoadCall(SAFETENSORS_LOAD, ".safetensors")
    return _torch_load(case, member, trainer.weights if trainer else None)


def without_tokenizer(inner: Part) -> Part:
    """Trainer saves a tokenizer, and never reads it."""
    kept = []
    for part in inner.facts.parts:
        record = part.facts.record
        has_weights = isinstance(record, LibraryRecord) and record.loaded_weight_files()
        if part.member != tokenizers.FILE_NAME and (part.member != "" or has_weights):
            kept.append(part)
    return inner._replace(facts=replace(inner.facts, parts=tuple(kept)))
