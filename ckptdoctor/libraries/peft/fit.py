"""Whether an adapter's weights suit its settings. The base model is not there to compare with."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.peft import LIBRARY
from ckptdoctor.libraries.peft.keys import ROOT
from ckptdoctor.libraries.peft.settings import Settings, refused
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import checked, not_checked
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
    "skips the others, and raises no error for one that is absent. An adapter without weights "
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
# For a classifier, PEFT lists all these in `modules_to_save`, and a model has only one of them.
HEADS = ("classifier", "score")
# For another kind, a difference may come from the stand-in, so it leaves the verdict open.
MEASURED_KINDS = (
    "LORA", "ADALORA", "IA3", "LOHA", "LOKR", "VERA", "FOURIERFT", "HRA", "OFT", "BOFT", "LN_TUNING"
)  # fmt: skip
# A load needs none of these: PEFT computes or shares them, or the base model's layer may lack them.
_OPTIONAL = (".boft_P", ".randlora_A", ".randlora_B", ".ln_tuning_layers.bias")
_EXPERT = re.compile(r"\.experts\.\d+\.")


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


def _lokr_sizes(shapes: Shapes, layers: Mapping[str, int]) -> dict[str, list[int]]:
    """The rows and columns of each layer, by which LoKr decides whether to split its factors."""
    sizes = {}
    for path in layers:
        rows = columns = 1
        for factor in (f"{ROOT}{path}.lokr_w1", f"{ROOT}{path}.lokr_w2"):
            first = shapes.get(factor) or shapes.get(f"{factor}_a") or (1,)
            second = shapes.get(factor) or shapes.get(f"{factor}_b") or (1,)
            rows, columns = rows * first[0], columns * second[-1]
        sizes[path] = [rows, columns]
    return sizes


def _comparable(shapes: Shapes) -> Shapes:
    """PEFT reads DoRA's magnitude with and without `.weight`."""
    kept = (key for key in shapes if not key.endswith(_OPTIONAL))
    return {key.replace("magnitude_vector.weight", "magnitude_vector"): shapes[key] for key in kept}


def _expected_shape(stored: Sequence[int], small: Sequence[int], large: Sequence[int]) -> list[int]:
    """A length that differs between the two stand-ins is the base model's, so it is taken as is."""
    if len(stored) != len(small):
        return list(small)
    kernel = list(stored[2:]) if len(small) > 2 and set(small[2:]) <= {1} else []
    lengths = zip(stored, small, large, strict=False)
    expected = [one if one == other else length for length, one, other in lengths]
    return expected[:2] + kernel if kernel else expected


def _compare(shapes: Shapes, built: Sequence[Shapes], prefix: str) -> Fit:
    stored, small, large = map(_comparable, (shapes, *built))
    own = [key for key in small if f".{prefix}" in key or not key.startswith(ROOT)]
    wrong_shapes = {}
    for key in own:
        if key in stored and key in large:
            expected = _expected_shape(stored[key], small[key], large[key])
            if expected != list(stored[key]):
                wrong_shapes[key] = stored[key], expected
    unused = [key for key in stored if f".{prefix}" in key and key not in small]
    return Fit([key for key in own if key not in stored], unused, wrong_shapes)


def _report(fit: Fit, kind: str) -> Iterator[Finding]:
    if kind not in MEASURED_KINDS:
        if keys := [*fit.missing, *fit.unused, *fit.wrong_shapes]:
            message = f"{min(keys)} differs from what PEFT builds on a stand-in for the base model"
            yield ADAPTER_WEIGHTS.doubt(message, evidence=Evidence.REHEARSAL)
    elif fit.wrong_shapes:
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


def _has_tokens(shapes: Shapes) -> bool:
    return any(".trainable_tokens_" in key for key in shapes)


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
    if settings["peft_type"] == "LOKR" and any("conv" in path.lower() for path in layers):
        return "LoKr folds a convolution's kernel into its factors"
    transformers = case.environment.release_of("transformers")
    if transformers and transformers.numbers >= (5,) and any(map(_EXPERT.search, layers)):
        return f"{transformers} may join the experts that the adapter has weights for"
    return None


def judge(
    case: Case, settings: Settings, shapes: Shapes, prefix: str, reader: Release
) -> Iterator[Finding]:
    """`prefix` is what the names of the method's own weights start with."""
    kind, layers = settings["peft_type"], _layers(shapes, prefix)
    if not layers:
        message = f"no key is that of a {kind} adapter, such as '{ROOT}LAYER.{prefix}...'"
        report = ADAPTER_WEIGHTS.finding if kind in MEASURED_KINDS else ADAPTER_WEIGHTS.doubt
        yield report(message, advice=(RESTORE,), evidence=Evidence.REHEARSAL)
        return
    if why := _why_no_stand_in(case, settings, layers):
        yield not_checked(case, QUESTION, why)
        return
    sizes = _lokr_sizes(shapes, layers) if kind == "LOKR" else {}
    request = {"settings": settings, "layers": layers, "sizes": sizes}
    answer = ask(case, LIBRARY, "build_adapter", request)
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
    elif faults := list(_report(_compare(shapes, answer.data["shapes"], prefix), kind)):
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
