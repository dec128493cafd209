"""Asks the target's transformers what Trainer would fill. Valid from Python 3.7 on."""

from __future__ import annotations

from typing import Any

from ckptdoctor.environments.rehearsal.tools import GiveUp, empty_weights


def _build(settings: dict[str, Any]) -> Any:
    import transformers

    name = str((settings.get("architectures") or [""])[0])
    cls = getattr(transformers, name, None) if name.isidentifier() else None
    if not isinstance(cls, type) or not issubclass(cls, transformers.PreTrainedModel):
        raise GiveUp("the config names no class of this transformers as its architecture")
    model_class: Any = cls
    config = model_class.config_class.from_dict(settings)
    with empty_weights():
        return model_class(config)


def _decayed(model: Any) -> list[str]:
    from transformers import trainer

    if hasattr(trainer.Trainer, "get_decay_parameter_names"):
        return list(trainer.Trainer.get_decay_parameter_names(None, model))
    names = trainer.get_parameter_names(model, trainer.ALL_LAYERNORM_LAYERS)
    return [name for name in names if "bias" not in name]  # as in `create_optimizer`


def build_model(request: dict[str, Any]) -> dict[str, Any]:
    model = _build(request["config"])
    keys: dict[int, list[str]] = {}  # a tied weight has several, and one of them fills it
    for key, value in model.state_dict(keep_vars=True).items():
        keys.setdefault(id(value), []).append(key)
    decayed, unsaved = set(_decayed(model)), set(model._keys_to_ignore_on_save or ())
    groups: tuple[list[Any], list[Any]] = ([], [])
    needed = []
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            groups[name not in decayed].append(list(parameter.shape))
            if name not in unsaved:
                needed.append(keys.get(id(parameter), [name]))
    shapes = [list(parameter.shape) for parameter in model.parameters()]
    return {"name": type(model).__name__, "keys": needed, "groups": groups, "shapes": shapes}
