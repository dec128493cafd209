"""Whether an adapter's weights suit its settings. The base model is not there to compare with."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.peft import LIBRARY
from ckptdoctor.libraries.peft.keys import ROOT
from ckptdoctor.libraries.peft.settings import Settings, refused
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import checked, not_checked, rehearse
from ckptdoctor.rules.checks.weight_fit import Fit, report_fit
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

Shapes = Mapping[str, tuple[int, ...]]

ADAPTER_WEIGHTS = Rule(
    "adapter-weights",
    Stage.VALUES,
    Verdict.UNUSABLE,
    "the adapter's weights are not those that its settings describe",
    "PEFT builds the adapter from the settings, and takes the stored weights whose keys match. It "
    "skips the others, and raises no error for one that is absent. An adapter without any weights "
    "comes from a save that filtered the state_dict twice, or didn't gather it from all ranks.",
    "Restore the settings that the weights were saved with, or save the adapter again.",
    (
        r"[Ff]ound (missing|unexpected) adapter keys",
        r"Target modules .* not found in the base model",
        r"KeyError: 'prompt_embeddings'",
    ),
)

QUESTION = "whether the weights suit the adapter's settings"
NOT_COMPARED = "the base model is not in the folder, so its layers and sizes were not compared"
RESTORE = "restore the settings that the weights were saved with"
PROMPT = "prompt_embeddings"
PROMPT_KINDS = ("PROMPT_TUNING", "P_TUNING", "PREFIX_TUNING", "MULTITASK_PROMPT_TUNING")
# For a classifier, PEFT lists all these in `modules_to_save`, and a model has only one of them.
HEADS = ("classifier", "score")
# In these kinds, a length either follows the layer's size or is free of it. Another kind may round.
EXACT_KINDS = ("LORA", "ADALORA", "IA3", "LOHA", "VERA", "FOURIERFT", "HRA", "POLY")
# Whether LoKr stores a factor whole or as two depends on the size of the base model's layer.
_LOKR_FACTOR = re.compile(r"(?<=\.lokr_)(w1(?=_[ab]$)|w2(?=_[ab]$)).*")
_EXPERT = re.compile(r"\.experts\.\d+\.")


def _prompt(settings: Settings, shapes: Shapes) -> Iterator[Finding]:
    """Source: `_setup_prompt_encoder` in peft_model.py, and the encoders in tuners/."""
    rows, width = settings.get("num_virtual_tokens") or 0, settings.get("token_dim") or 0
    needed = [PROMPT]
    if settings["peft_type"] == "PREFIX_TUNING":
        width *= 2 * (settings.get("num_layers") or 0)
    else:
        usual = 2 if settings.get("task_type") == "SEQ_2_SEQ_LM" else 1
        rows *= settings.get("num_transformer_submodules") or usual
    if settings["peft_type"] == "MULTITASK_PROMPT_TUNING":
        needed += ["prefix_task_cols", "prefix_task_rows"]
    if missing := [key for key in needed if key not in shapes]:
        effect = Verdict.FAILS if PROMPT in missing else Verdict.UNUSABLE
        yield ADAPTER_WEIGHTS.finding(
            f"the file lacks {wording.some(missing)}", effect=effect, evidence=Evidence.FILE
        )
        return
    stored = shapes[PROMPT]
    expected = (rows, width or (stored[-1] if stored else 0))  # without one, the base model's width
    if stored != expected:
        yield from report_fit(Fit(wrong_shapes={PROMPT: (stored, expected)}), "the adapter")
    else:
        yield checked(f"the prompt has the shape of its settings; {NOT_COMPARED}", Evidence.FILE)


def _adaption_prompt(settings: Settings, shapes: Shapes) -> Iterator[Finding]:
    """Source: tuners/adaption_prompt/layer.py."""
    prompts = {key: shape for key, shape in shapes.items() if key.endswith(".adaption_prompt")}
    has_gates = all(key.removesuffix("prompt") + "gate" in shapes for key in prompts)
    wrong_shapes = {}
    for key, shape in prompts.items():
        if shape != (expected := (1, settings.get("adapter_len", 0), *shape[-1:])):
            wrong_shapes[key] = shape, expected
    if wrong_shapes:
        yield from report_fit(Fit(wrong_shapes=wrong_shapes), "the adapter")
    elif len(prompts) != settings.get("adapter_layers") or not has_gates:
        message = "the file doesn't hold one prompt and one gate for each of adapter_layers"
        yield ADAPTER_WEIGHTS.finding(message, advice=(RESTORE,), evidence=Evidence.FILE)
    else:
        yield checked(f"the prompts suit their settings; {NOT_COMPARED}", Evidence.FILE)


def _layers(shapes: Shapes, prefix: str) -> dict[str, int]:
    """By path, each adapted layer and the dimensions of its weight; 0 stands for an embedding."""
    layers: dict[str, int] = {}
    for key, shape in shapes.items():
        path, found, name = key.removeprefix(ROOT).rpartition(f".{prefix}")
        if found and key.startswith(ROOT):
            is_convolution = name.startswith("A.") and len(shape) > 2
            if name.startswith("embedding_") or prefix == "trainable_tokens_":
                layers[path] = 0
            elif is_convolution:
                layers[path] = len(shape)
            else:
                layers.setdefault(path, 2)
    return layers


def _comparable(key: str) -> str:
    if key.endswith(".lora_magnitude_vector.weight"):  # PEFT reads both spellings
        return key.removesuffix(".weight")
    return _LOKR_FACTOR.sub(lambda found: found[1], key)


def _expected_shape(stored: Sequence[int], small: Sequence[int], large: Sequence[int]) -> list[int]:
    """A length that differs between the two stand-ins is the base model's, so it is taken as is."""
    if len(stored) != len(small):
        return list(small)
    kernel = list(stored[2:]) if len(small) > 2 and set(small[2:]) <= {1} else []
    lengths = zip(stored, small, large, strict=False)
    expected = [one if one == other else length for length, one, other in lengths]
    return expected[:2] + kernel if kernel else expected


def _compare(shapes: Shapes, built: Sequence[Shapes], prefix: str, kind: str) -> Fit:
    stored = {_comparable(key): shape for key, shape in shapes.items()}
    small, large = ({_comparable(key): shape for key, shape in one.items()} for one in built)
    own = [key for key in small if f".{prefix}" in key or not key.startswith(ROOT)]
    wrong_shapes = {}
    for key in own:
        if key in stored and key in large and kind != "LOKR":
            expected = _expected_shape(stored[key], small[key], large[key])
            if expected != list(stored[key]):
                wrong_shapes[key] = stored[key], expected
    unused = [key for key in stored if f".{prefix}" in key and key not in small]
    return Fit([key for key in own if key not in stored], unused, wrong_shapes)


def _report(fit: Fit, kind: str) -> Iterator[Finding]:
    if fit.wrong_shapes and kind in EXACT_KINDS:
        yield from report_fit(Fit(wrong_shapes=fit.wrong_shapes), "the adapter")
    elif fit.missing or fit.unused:
        lacks = f"lacks {wording.count(len(fit.missing), 'weight')} that the settings ask for"
        extra = f"holds {wording.count(len(fit.unused), 'weight')} that the settings leave out"
        listed = (("missing", fit.missing), ("not used", fit.unused))
        yield ADAPTER_WEIGHTS.finding(
            f"the file {lacks if fit.missing else extra}",
            details=tuple((name, wording.some(sorted(keys), 2)) for name, keys in listed if keys),
            advice=(RESTORE,),
            evidence=Evidence.REHEARSAL,
        )
    elif fit.wrong_shapes:
        message = f"{min(fit.wrong_shapes)} may have another shape than the settings ask for"
        yield ADAPTER_WEIGHTS.doubt(message, evidence=Evidence.REHEARSAL)


def _named_without_weights(settings: Settings, shapes: Shapes) -> list[str]:
    """The base model may lack such a layer, or the save may have lost its weights."""
    keys, absent = "\n".join(shapes), []
    targets, saved = settings.get("target_modules"), settings.get("modules_to_save") or []
    if any(f"{head}." in keys for head in HEADS):
        saved = [name for name in saved if name not in HEADS]
    if isinstance(targets, list) and not settings.get("exclude_modules"):
        absent += [name for name in targets if f".{name}." not in keys]
    absent += [name for name in saved if f"{name}." not in keys]
    if settings.get("trainable_token_indices") and ".trainable_tokens_" not in keys:
        absent.append("trainable_token_indices")
    return sorted(absent)


def _why_no_stand_in(case: Case, settings: Settings, layers: Mapping[str, int]) -> str | None:
    if settings.get("target_parameters"):
        return "target_parameters depends on the shapes in the base model"
    if any(".base_layer" in path for path in layers):
        return "an adapter lies inside another adapted layer"
    transformers = case.environment.release_of("transformers")
    if transformers and transformers.numbers >= (5,) and any(map(_EXPERT.search, layers)):
        return f"{transformers} may join the experts that the adapter has weights for"
    return None


def _in_layers(
    case: Case, settings: Settings, shapes: Shapes, prefix: str, reader: Release
) -> Iterator[Finding]:
    kind, layers = settings["peft_type"], _layers(shapes, prefix)
    if not layers:
        message = f"no key is that of a {kind} adapter, such as '{ROOT}LAYER.{prefix}...'"
        yield ADAPTER_WEIGHTS.finding(message, advice=(RESTORE,), evidence=Evidence.REHEARSAL)
        return
    if why := _why_no_stand_in(case, settings, layers):
        yield not_checked(case, QUESTION, why)
        return
    answer = rehearse(case, LIBRARY, "build_adapter", {"settings": settings, "layers": layers})
    error = answer.data.get("error") if answer.data else None
    if error and re.search("not found in the base model|modules were (excluded|targeted)", error):
        yield ADAPTER_WEIGHTS.finding(
            "target_modules matches none of the layers that the file has weights for",
            details=(("such as", min(layers)),),
            advice=(RESTORE,),
            evidence=Evidence.REHEARSAL,
        )
    elif error and "Unknown initialization" in error:
        yield refused(reader, "the way in which the adapter was initialized", error)
    elif error or answer.data is None:
        why = f"on a stand-in for the base model, PEFT says {error}" if error else answer.why_not
        yield not_checked(case, QUESTION, why)
    elif faults := list(_report(_compare(shapes, answer.data["shapes"], prefix, kind), kind)):
        yield from faults
    elif absent := _named_without_weights(settings, shapes):
        yield ADAPTER_WEIGHTS.doubt(
            f"the settings name {wording.some(absent)}, for which the file has no weights",
            notes=("that is right only if the base model has no such layer",),
            evidence=Evidence.FILE,
        )
    elif kind == "LORA" and not settings.get("trainable_token_indices") and _has_tokens(shapes):
        message = "the file holds trained tokens, and trainable_token_indices is not set"
        yield ADAPTER_WEIGHTS.finding(message, advice=(RESTORE,), evidence=Evidence.FILE)
    else:
        what = f"the weights of {wording.count(len(layers), 'layer')} suit the {kind} settings"
        yield checked(f"{what}; {NOT_COMPARED}", Evidence.REHEARSAL)


def _has_tokens(shapes: Shapes) -> bool:
    return any(".trainable_tokens_" in key for key in shapes)


def judge(
    case: Case, settings: Settings, shapes: Shapes, answer: Mapping[str, Any], reader: Release
) -> Iterator[Finding]:
    """`answer` is that of the rehearsal's `read_settings`."""
    kind = settings["peft_type"]
    if kind in PROMPT_KINDS:
        yield from _prompt(settings, shapes)
    elif kind == "ADAPTION_PROMPT":
        yield from _adaption_prompt(settings, shapes)
    elif answer["prefix"] and kind != "XLORA":
        known = {name: value for name, value in settings.items() if name not in answer["unknown"]}
        yield from _in_layers(case, known, shapes, answer["prefix"], reader)
    else:
        yield not_checked(case, QUESTION, f"a {kind} adapter can't be built without its base model")
