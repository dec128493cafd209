"""Has the target's transformers load a model from its settings and from tensors without values."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import re
import sys
import tempfile
import traceback
from typing import Any, Iterator

from ckptdoctor.environments.rehearsal.tools import GiveUp, empty_weights, error_text, replaced

READ_IN_A_MODEL = re.compile(r"""config\.(\w+)|attr\(\s*[\w.]*config,\s*["'](\w+)""")
READ_IN_A_CONFIG = re.compile(r"""kwargs\.(?:pop|get)\(\s*["'](\w+)|self\.(\w+) = """)
# These errors may come from the rehearsal itself: no values, no GPU and no connection.
OUR_OWN = re.compile(r"meta|OSError|NotImplementedError|Offline|connect|HFValidation", re.I)


def _names_in(path: str, pattern: re.Pattern[str]) -> set[str]:
    with open(path, encoding="utf-8") as stream:
        return {first or second for first, second in pattern.findall(stream.read())}


def _settings_read(config: Any) -> set[str]:
    """The names that the config's class takes, and those that its models look up."""
    kind = type(config)
    names = set(dir(kind)) | set(kind.attribute_map)
    for base in kind.__mro__:
        if base.__module__.startswith("transformers."):
            names.update(inspect.signature(vars(base).get("__init__", _do_nothing)).parameters)
            names |= _names_in(inspect.getfile(base), READ_IN_A_CONFIG)
    folder = os.path.dirname(inspect.getfile(kind))
    for name in os.listdir(folder):
        if re.fullmatch(r"modeling_(?!tf_|flax_)\w+\.py", name):
            names |= _names_in(os.path.join(folder, name), READ_IN_A_MODEL)
    return names


def _sections(config: Any, given: dict[str, Any], path: list[str]) -> Iterator[dict[str, Any]]:
    """For the config and each one inside it: what it ignores, and its rotary settings."""
    from transformers import PretrainedConfig

    read = _settings_read(config)
    rotary = {}
    for name in read:
        if re.search("rope|rotary", name) and not callable(getattr(config, name, len)):
            rotary[name] = getattr(config, name)
    ignored = [name for name in given if name not in read]
    yield {"path": path, "type": type(config).model_type, "ignored": ignored, "rotary": rotary}
    for name, value in given.items():
        if isinstance(value, dict) and isinstance(vars(config).get(name), PretrainedConfig):
            yield from _sections(getattr(config, name), value, [*path, name])


def _read_config(settings: dict[str, Any], cls: Any) -> Any:
    from transformers import AutoConfig

    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "config.json"), "w", encoding="utf-8") as stream:
            json.dump(settings, stream)
        return (cls.config_class if cls else AutoConfig).from_pretrained(folder)


def _model_class(name: str | None) -> Any:
    """One of the library's own models, or None."""
    import transformers

    found = getattr(transformers, name, None) if name and name[0].isupper() else None
    is_model = inspect.isclass(found) and issubclass(found, transformers.PreTrainedModel)
    return found if is_model else None


def _class_by_auto(name: str, config: Any) -> Any:
    import transformers
    from transformers.models.auto.auto_factory import _get_model_class

    mapping = getattr(getattr(transformers, name, None), "_model_mapping", ())
    return _get_model_class(config, mapping) if type(config) in mapping else None


@contextlib.contextmanager
def _staying_empty(copied: list[Any]) -> Iterator[None]:
    """A tensor on the meta device stays there, and has an address of its own, as a real one has.

    `copied` gets both sides of each copy from such a tensor.
    """
    import torch
    import transformers
    from transformers import PreTrainedModel

    move, copy, like, equal = torch.Tensor.to, torch.Tensor.copy_, torch.empty_like, torch.equal
    version = tuple(map(int, re.findall(r"\d+", transformers.__version__)[:2]))
    load = getattr(PreTrainedModel, "_load_pretrained_model", _do_nothing)

    def to(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        if not tensor.is_meta:
            return move(tensor, *arguments, **keywords)
        dtypes = [each for each in (*arguments, *keywords.values()) if type(each) is torch.dtype]
        return move(tensor, dtypes[0]) if dtypes else tensor

    def copy_(tensor: Any, source: Any, *more: Any, **named: Any) -> Any:
        if not getattr(source, "is_meta", False):
            return copy(tensor, source, *more, **named)
        copied.extend((tensor, source))
        return tensor

    def no_file(*arguments: Any, **keywords: Any) -> None:
        raise OSError("there is no folder")

    def empty_like(tensor: Any, **keywords: Any) -> Any:
        return like(tensor, **{**keywords, "device": tensor.device})

    def is_equal(one: Any, other: Any) -> Any:
        return one.shape == other.shape if one.is_meta or other.is_meta else equal(one, other)

    def with_a_file(model: Any, state: Any, keys: Any, file: None, *more: Any, **named: Any) -> Any:
        return load(model, state, keys, "weights", *more, **named)

    with contextlib.ExitStack() as stack:
        stack.enter_context(empty_weights())
        stack.enter_context(replaced(torch.Tensor, "to", to))
        stack.enter_context(replaced(torch.Tensor, "copy_", copy_))
        stack.enter_context(replaced(torch, "empty_like", empty_like))
        stack.enter_context(replaced(torch, "equal", is_equal))
        if hasattr(torch, "UntypedStorage"):  # tied weights are found by their addresses
            stack.enter_context(replaced(torch.UntypedStorage, "data_ptr", lambda it: it._cdata))
        if hasattr(PreTrainedModel, "_initialize_weights"):
            stack.enter_context(replaced(PreTrainedModel, "_initialize_weights", _do_nothing))
        if (4, 26) <= version < (4, 40):  # these look for a folder even when they get none
            stack.enter_context(replaced(transformers.GenerationConfig, "from_pretrained", no_file))
        if version in ((4, 25), (4, 26)):
            stack.enter_context(replaced(PreTrainedModel, "_load_pretrained_model", with_a_file))
        if re.match(r"1\.", torch.__version__):  # it has no weight norm on the meta device
            norms = sys.modules["torch.nn.utils.weight_norm"]
            stack.enter_context(replaced(norms, "_weight_norm", lambda weight, *_: weight + 0))
        yield


def _do_nothing(*arguments: Any, **keywords: Any) -> Any:
    pass


def _place_of(model: Any, key: str) -> str:
    """Where a weight would go that the model lacks: into a `layer`, a `module`, or a `head`."""
    import torch

    place, steps = "head", key.split(".")[:-1]
    skipping = steps[1:] if steps[:1] == [model.base_model_prefix] else steps
    for module, path in ((model, steps), (model.base_model, skipping)):
        for step in path:
            module = module._modules.get(step)
            if module is None:
                break
            if isinstance(module, (torch.nn.ModuleList, torch.nn.Sequential)):
                return "layer"
        else:
            place = "module"
    return place


def _wrong_shapes(model: Any, mismatched: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """Some releases list only the keys."""
    shapes = {}
    for entry in mismatched:
        if isinstance(entry, str):
            short = entry.replace(model.base_model_prefix + ".", "", 1)
            same = [each for each in stored if each == short or each.endswith("." + short)]
            entry = entry, stored[same[0]].shape if same else (), model.state_dict()[entry].shape
        shapes[entry[0]] = [list(entry[1]), list(entry[2])]
    return shapes


def _unaccounted(model: Any, stored: dict[str, Any], missing: list[str]) -> int:
    """The numbers that the model has beyond the files', though the library reports none missing."""
    excused = getattr(model, "_keys_to_ignore_on_load_missing", None) or ()
    needed = 0
    for name, parameter in model.named_parameters():
        is_listed = any(name.endswith(key) for key in missing)
        if parameter.requires_grad and not is_listed:
            needed += 0 if any(re.search(each, name) for each in excused) else parameter.numel()
    return max(0, needed - sum(tensor.numel() for tensor in stored.values()))


def _identity(tensor: Any) -> int:
    """Equal for a tensor and the parameter that was made of it."""
    has_storage = hasattr(tensor, "untyped_storage")
    return int(tensor.untyped_storage()._cdata if has_storage else id(tensor))


def _load(cls: Any, config: Any, headers: list[Any]) -> dict[str, Any]:
    import torch

    stored = {}
    for key, dtype, shape in headers:
        stored[key] = torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
    copied: list[Any] = []
    with _staying_empty(copied):
        model, found = cls.from_pretrained(
            None,
            config=config,
            state_dict=dict(stored),
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    # The library's lists go by names, and miss what shared tensors and load hooks took care of.
    own = model.state_dict(keep_vars=True)
    used = set(map(_identity, copied))
    used |= set(map(_identity, stored.values())) & set(map(_identity, own.values()))
    missing = [k for k in found["missing_keys"] if k not in own or _identity(own[k]) not in used]
    unused = list(found["unexpected_keys"])
    for key in stored:
        if _identity(stored[key]) in used:
            unused = [each for each in unused if key != each and not key.endswith("." + each)]
    return {
        "missing": sorted(missing),
        "unused": {key: _place_of(model, key) for key in sorted(unused)},
        "wrong_shapes": _wrong_shapes(model, found["mismatched_keys"], stored),
        "unaccounted": _unaccounted(model, stored, missing),
        "has_head": model.base_model is not model,
        "generates": bool(getattr(model, "can_generate", bool)()),
    }


def _refusal(error: Exception, step: str) -> dict[str, str]:
    """Only an error of a config or of a model's constructor is known to happen in a real load."""
    text = error_text(error)
    frames = traceback.extract_tb(error.__traceback__)
    is_in_constructor = any(frame.name == "__init__" for frame in frames)
    if OUR_OWN.search(text) or (step == "model" and not is_in_constructor):
        raise GiveUp("the rehearsal stopped with " + text)
    return {"step": step, "error": text}


def _choose_class(request: dict[str, Any], config: Any) -> Any:
    if request["class"]:
        return _model_class(request["class"]) or _class_by_auto(request["class"], config)
    cls = _model_class(request["architecture"])
    if cls is not None and isinstance(config, cls.config_class or object):
        return cls
    return _class_by_auto("AutoModel", config)


def load_model(request: dict[str, Any]) -> dict[str, Any]:
    import transformers

    os.environ.update(HF_DEACTIVATE_ASYNC_LOAD="1", USE_HUB_KERNELS="NO")
    answer: dict[str, Any] = {}
    step = "config"
    try:
        config = _read_config(request["config"], _model_class(request["class"]))
        answer["sections"] = list(_sections(config, request["config"], []))
        step, cls = "model", _choose_class(request, config)
        answer["class"] = cls and cls.__name__
        if cls and request["weights"] is not None:
            answer["fit"] = _load(cls, config, request["weights"])
            if answer["fit"]["generates"] and request["generation"] is not None:
                step = "generation"
                transformers.GenerationConfig.from_dict(request["generation"])
    except Exception as error:
        answer["refusal"] = _refusal(error, step)
    return answer
