"""The keys and shapes that a release makes of the stored ones, before it looks for their places.

Sources: `_load_pretrained_model` in modeling_utils.py of release 4, and core_model_loading.py.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from ckptdoctor.environments.constructors.values import Instance, Undecided, Value, is_instance
from ckptdoctor.libraries.transformers.key_names import WEIGHT_NORM
from ckptdoctor.libraries.transformers.source_models import ModelSource

Shape = tuple[int, ...]
KEEPING_SHAPE = ("Interleave", "PermuteForRope")


class Renamed(NamedTuple):
    key: str
    shape: Shape


def _in_release_4(source: ModelSource, model: Instance, keys: Collection[str]) -> dict[str, str]:
    text = source.module("transformers.modeling_utils").text
    start = "" if 'if "gamma" in key' in text else "LayerNorm."
    moves = source.attribute(model, "_checkpoint_conversion_mapping", None) or {}
    found = {}
    for key in keys:
        new = key.replace(f"{start}beta", f"{start}bias").replace(f"{start}gamma", f"{start}weight")
        for pattern, replacement in moves.items():
            if re.search(pattern, new):
                new = re.sub(pattern, replacement, new)
                break
        found[key] = new
    return found


def _matches(source: ModelSource, transform: Instance, key: str) -> bool:
    """A quick test before the source is followed. A pattern may hold for a part of the model."""
    pattern = source.attribute(transform, "compiled_sources")
    if "^" not in pattern.pattern:
        return bool(pattern.search(key))
    return any(pattern.search(key.split(".", skip)[-1]) for skip in range(key.count(".") + 1))


def _applied(source: ModelSource, transform: Instance, key: str) -> tuple[str, str | None]:
    """The new key, and the pattern that matched."""
    if not _matches(source, transform, key):
        return key, None
    new, pattern = source.call_method(transform, "rename_source_key", key)
    return new, pattern


def _operate(operation: Instance, groups: list[list[Shape]], targets: int) -> list[list[Shape]]:
    """Each group has the shapes that one pattern matched."""
    name, given = operation.cls.name, operation.attributes
    shapes = [shape for group in groups for shape in group]
    first, axis = list(shapes[0]), given.get("dim", 0)
    if name in KEEPING_SHAPE:
        return groups
    if name == "MergeModulelist" and axis == 0 and all(len(set(each)) == 1 for each in groups):
        return [[(len(group), *group[0])] for group in groups]
    if name == "Concatenate" and len(set(shapes)) == 1 and -len(first) <= axis < len(first):
        first[axis] *= len(shapes)
        return [[tuple(first)]]
    if name == "Chunk" and len(shapes) == 1 and -len(first) <= axis < len(first):
        first[axis], rest = divmod(first[axis], targets)
        if not rest:
            return [[tuple(first)]] * targets
    raise Undecided(f"the release converts weights by {name}")


def _converted(converter: Instance, key: str, stored: dict[str, list[Shape]]) -> list[Renamed]:
    sources, targets = (converter.attributes[f"{end}_patterns"] for end in ("source", "target"))
    if len(stored) != len(sources):
        raise Undecided(f"the files have only some of the weights that make up {key}")
    groups = [stored[pattern] for pattern in sources]
    for operation in converter.attributes["operations"]:
        groups = _operate(operation, groups, len(targets))
    if len(groups) != len(targets) or any(len(group) != 1 for group in groups):
        raise Undecided(f"how the release makes {key} is not followed")
    keys = [key.replace(targets[0], target) for target in targets]
    return [Renamed(new, group[0]) for new, group in zip(keys, groups, strict=True)]


def _in_release_5(
    source: ModelSource, model: Instance, stored: dict[str, Shape], own: Collection[str]
) -> list[Renamed]:
    find = source.named("conversion_mapping", "get_model_conversion_mapping")
    transforms: list[Value] = source.call(find, model)
    converters = [each for each in transforms if is_instance(each, "WeightConverter")]
    renamings = [each for each in transforms if each not in converters]
    prefix, found = source.attribute(model, "base_model_prefix"), []
    gathered: dict[tuple[Instance, str], dict[str, list[Shape]]] = {}
    for key, shape in stored.items():
        new, pattern = key, None
        for renaming in renamings:
            new, _ = _applied(source, renaming, new)
        for converter in converters:
            new, pattern = _applied(source, converter, new)
            if pattern:
                break
        if key in own and placed(new, prefix, own) not in own:
            found.append(Renamed(key, shape))
        elif pattern:
            gathered.setdefault((converter, new), {}).setdefault(pattern, []).append(shape)
        else:
            found.append(Renamed(new, shape))
    for (converter, new), shapes in gathered.items():
        found += _converted(converter, new, shapes)
    return found


def placed(key: str, prefix: str, own: Collection[str]) -> str:
    """A model with a head has its base model under a prefix, and each loads the other's weights."""
    choices = (key, key.removeprefix(f"{prefix}."), f"{prefix}.{key}")
    return next((each for each in choices if each in own), key)


def renamed(
    source: ModelSource, model: Instance, stored: dict[str, Shape], own: Collection[str]
) -> list[Renamed]:
    if source.find_module("transformers.conversion_mapping"):
        found = _in_release_5(source, model, stored, own)
    else:
        found = [
            Renamed(new, stored[key]) for key, new in _in_release_4(source, model, stored).items()
        ]
    prefix, results = source.attribute(model, "base_model_prefix"), []
    for key, shape in found:
        choices = [placed(key, prefix, own)]
        for old, new in WEIGHT_NORM:  # torch itself takes the old keys of a weight norm
            choices.append(placed(key.replace(old, new), prefix, own))
        results.append(Renamed(next((each for each in choices if each in own), key), shape))
    return results
