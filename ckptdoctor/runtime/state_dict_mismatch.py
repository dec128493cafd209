"""Explains a failed `load_state_dict`, with the command that fits the file to the model."""

import itertools
import os
import re
import sys
from typing import Any, Callable, Dict, List, Mapping, Optional, Tuple

from ckptdoctor.runtime import key_matching, state_dict_sources
from ckptdoctor.runtime.late_text import annotate_later
from ckptdoctor.runtime.messages import harmless, warn
from ckptdoctor.runtime.program_state import ProgramState
from ckptdoctor.runtime.state_dict_sources import MOST_SECTIONS, StateDictSource
from ckptdoctor.runtime.torch_loaders import TORCH_LOAD
from ckptdoctor.runtime.wording import printable, some

MOST_FLAGS = 200  # a longer command is no longer one to read before it is pasted
_PLAIN_PATH = re.compile(r"[\w.-]+")

Shapes = Dict[str, Optional[Tuple[int, ...]]]


def _shapes(entries: Mapping[Any, Any]) -> Shapes:
    tensor = sys.modules["torch"].Tensor
    shapes: Shapes = {}
    for key, value in entries.items():
        lazy = type(value).__name__.startswith("Uninitialized")
        shapes[str(key)] = tuple(value.shape) if isinstance(value, tensor) and not lazy else None
    return shapes


def _slots(module: Any, prefix: str = "") -> Dict[str, Any]:
    """What `state_dict()` would give. That call can wait for other ranks, and runs hooks."""
    skipped = getattr(module, "_non_persistent_buffers_set", ())
    own = [*module._parameters.items(), *module._buffers.items()]
    slots = {prefix + name: each for name, each in own if each is not None and name not in skipped}
    for name, child in module._modules.items():
        if child is not None:
            slots.update(_slots(child, f"{prefix}{name}."))
    return slots


def _command(
    match: key_matching.KeyChanges,
    keys: List[str],
    source: Optional[StateDictSource],
    program: ProgramState,
) -> List[str]:
    from ckptdoctor.runtime import doctor, tool_flags

    section = source.section if source else ""
    rules = key_matching.rules({key[len(match.prefix) :] for key in keys}, match)
    dropped = [section + match.prefix + key for key in match.stale]
    edits = ["--strip-prefix", match.prefix] if match.prefix else []
    for old, new in rules:
        edits += ["--rename-key", f"{old}={new}"]
    for key_path in dropped:
        edits += ["--drop", key_path]
    # `--drop` takes a key path, and with it all that lies under that path.
    under = tuple(f"{match.prefix}{key}." for key in match.stale)
    is_exact = all(map(_PLAIN_PATH.fullmatch, dropped)) and not any(
        k.startswith(under) for k in keys
    )
    if not 0 < len(edits) <= 2 * MOST_FLAGS or any("=" in old for old, _ in rules) or not is_exact:
        return []
    path = source.file.lasting_path() if source else None
    if source is None or path is None:
        command = doctor.spell(["convert", "FILE", *edits, "-o", "NEW_FILE"])
        return [f"help: if the program takes these keys from a file as they are: {command}"]
    stem, suffix = os.path.splitext(path)
    flags = tool_flags.needed_flags(
        tool_flags.for_call(TORCH_LOAD, source.arguments, program), path
    )
    arguments = ["convert", path, *flags, *edits, "-o", f"{stem}.fixed{suffix}"]
    return [f"help: {doctor.spell(arguments)}"]


def _compare(
    module: Any, state: Any, missing: List[str], unexpected: List[str]
) -> Callable[[], str]:
    """Takes the names and shapes as they are now, and leaves the work for when it is wanted."""
    source, kind = state_dict_sources.look_up(state), type(module).__name__
    given, model, program = _shapes(state), _shapes(_slots(module)), ProgramState()
    return lambda: _describe(given, model, kind, missing, unexpected, source, program)


def _describe(
    given: Shapes,
    model: Shapes,
    kind: str,
    missing: List[str],
    unexpected: List[str],
    source: Optional[StateDictSource],
    program: ProgramState,
) -> str:
    subject = "the state_dict"
    if source is not None:
        where = f" at {source.section[:-1]}" if source.section else ""
        subject += f"{where} in {source.file.lasting_path() or source.file.path}"
    lines = [f"{subject} doesn't fit this {kind}"]
    wrapper = key_matching.surplus_prefix(list(model), list(given)) if missing else ""
    if wrapper:
        lines.append(f"the model's keys start with {wrapper} and the state_dict's don't")
        lines.append(f"help: load it into the part that was saved, `model.{wrapper[:-1]}`")
        return "\n  ".join(map(printable, lines))
    match = key_matching.match(given, model, missing, unexpected)
    shapes = {key[len(match.prefix) :]: shape for key, shape in given.items()}
    misfits = [
        f"{key} is {list(shape)} and the model's {list(model[key] or ())}"
        for key, shape in shapes.items()
        if shape is not None and model.get(key) not in (None, shape)
    ]
    renames = [f"{old} to {new}" for old, new in match.renames.items()]
    for label, keys in (
        ("every key has a prefix that the model's keys lack", [match.prefix] * bool(match.prefix)),
        ("renamed, to judge by name and shape", renames),
        ("stale, with no place in the model", match.stale),
        ("perhaps renamed, but it is unclear to what", match.unclear),
        ("missing, which no conversion can supply", match.missing),
        ("of another shape, so build the model as it was built for the save", misfits),
    ):
        lines += [f"{label}: {some(keys)}"] if keys else []
    return "\n  ".join(map(printable, lines + _command(match, list(given), source, program)))


def _listed(kind: str, error: Exception) -> List[str]:
    found = re.search(rf'^\t{kind} key\(s\) in state_dict: "(.*)"\. $', str(error), re.MULTILINE)
    return found.group(1).split('", "') if found else []


def _section_that_fits(module: Any, state: Any) -> Optional[str]:
    """Where the weights are, if a whole checkpoint was passed in their place."""
    wanted = list(_slots(module))
    for key, inner in itertools.islice(state.items(), MOST_SECTIONS):
        if isinstance(inner, dict) and inner and all(isinstance(name, str) for name in inner):
            prefix = key_matching.surplus_prefix(list(inner), wanted)
            if any(prefix + name in inner for name in wanted):
                advice = f"help: pass `checkpoint[{key!r}]`"
                return f"this is a whole checkpoint, with the weights inside\n  {printable(advice)}"
    return None


def _explain(
    module: Any, state: Any, missing: List[str], unexpected: List[str]
) -> Callable[[], str]:
    advice = _section_that_fits(module, state)
    return _compare(module, state, missing, unexpected) if advice is None else lambda: advice


def guarded(original: Callable[..., Any], module: Any, state: Any, *args: Any, **kw: Any) -> Any:
    try:
        result = original(module, state, *args, **kw)
    except RuntimeError as error:
        with harmless("compare a state_dict with its model"):
            if str(error).startswith("Error(s) in loading state_dict"):
                lists = _listed("Missing", error), _listed("Unexpected", error)
                annotate_later(error, _explain(module, state, *lists))
        raise
    with harmless("compare a state_dict with its model"):
        missing = getattr(result, "missing_keys", None)
        if missing and result.unexpected_keys and not set(_slots(module)) & set(state):
            text = _explain(module, state, missing, result.unexpected_keys)()
            warn(f"load_state_dict(strict=False) loaded nothing: {text}")
    return result
