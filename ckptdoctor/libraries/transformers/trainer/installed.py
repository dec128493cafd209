"""How a release's Trainer resumes, read from its source. Nothing is imported."""

import ast
import functools
import re
from typing import NamedTuple

from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.libraries.common.source_files import source_text

_DEFAULT_OPTIMIZER = re.compile(r'^\s*(default_optim = |default=)"adamw_hf"', re.MULTILINE)


class Loading(NamedTuple):
    """How one of Trainer's methods calls `torch.load`."""

    passes_weights_only: bool
    allows_numpy: bool  # it makes the call under `safe_globals()`
    demands_safe_torch: bool


class InstalledTrainer(NamedTuple):
    state_fields: frozenset[str]
    needs_state: bool  # `train` opens trainer_state.json without asking whether it is there
    needs_batch_size: bool
    needs_control: bool  # a save looks `TrainerControl` up among the state's callbacks
    reads_safetensors: bool
    reads_adapters: bool
    has_own_adam: bool  # as its default optimizer
    weights: Loading
    optimizer: Loading  # and the scheduler
    scaler: Loading | None  # None: it reads no scaler, or only in a run that has one
    random_state: Loading


def _definitions(folder: ModulePath, name: str) -> dict[str, ast.ClassDef | ast.FunctionDef]:
    """A module's classes, and the methods of its Trainer."""
    try:
        module = ast.parse(source_text(folder.child(name)))
    except (SyntaxError, ValueError):
        return {}
    found: dict[str, ast.ClassDef | ast.FunctionDef] = {}
    for node in module.body:
        if isinstance(node, ast.ClassDef):
            found[node.name] = node
            for member in node.body if node.name == "Trainer" else ():
                if isinstance(member, ast.FunctionDef):
                    found[member.name] = member
    return found


def _loading(code: str) -> Loading:
    passes = re.search(r"weights_only(=|': )True", code) is not None
    return Loading(passes, "safe_globals()" in code, "check_torch_load_is_safe()" in code)


@functools.cache
def trainer_in(folder: ModulePath) -> InstalledTrainer | None:
    """None unless its source has the methods that releases from 4.26 to 5.27 have."""
    state = _definitions(folder, "trainer_callback.py").get("TrainerState")
    code = {}
    for name, node in _definitions(folder, "trainer.py").items():
        if name in ("train", "_save_checkpoint") or name.startswith("_load_"):
            code[name] = ast.unparse(node)
    needed = ("_load_from_checkpoint", "_load_optimizer_and_scheduler", "_load_rng_state", "train")
    if state is None or not all(name in code for name in needed):
        return None
    weights, optimizer, random_state, train = (code[name] for name in needed)
    fields = [ast.unparse(node.target) for node in state.body if isinstance(node, ast.AnnAssign)]
    whole = source_text(folder.child("trainer.py"))
    arguments = source_text(folder.child("training_args.py"))
    return InstalledTrainer(
        frozenset(fields),
        needs_state="load_from_json" in train,
        needs_batch_size="compare_trainer_and_checkpoint_args(" in whole,
        needs_control="stateful_callbacks[cb_name], list" in code.get("_save_checkpoint", ""),
        reads_safetensors="SAFE_WEIGHTS_NAME" in weights,
        reads_adapters="load_adapter" in weights,
        has_own_adam=_DEFAULT_OPTIMIZER.search(arguments) is not None,
        weights=_loading(weights),
        optimizer=_loading(optimizer),
        scaler=_loading(code["_load_scaler"]) if "_load_scaler" in code else None,
        random_state=_loading(random_state),
    )
