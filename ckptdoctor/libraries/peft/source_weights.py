"""The weights that an adapter's settings ask for, where no rehearsal can build them.

Source: `update_layer` of each method, and `check_target_module_exists` in tuners/tuners_utils.py.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ckptdoctor.environments.constructors.values import Undecided
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.libraries.common.source_files import source_text
from ckptdoctor.libraries.peft.keys import ROOT, SHARED
from ckptdoctor.libraries.peft.rehearsal import WIDTHS
from ckptdoctor.libraries.peft.settings import Settings, is_neutral

Weights = dict[str, list[int]]
MATCHING_SECONDS = 10
_MATCH = """import json, re, sys
patterns, paths = json.load(sys.stdin)
print(json.dumps([list(filter(re.compile(each).fullmatch, paths)) for each in patterns]))"""
# These are followed below, or have no say in the weights. Any other must be switched off.
UNDERSTOOD = re.compile(
    r"r|(init|target)_r|n_frequency|(\w+_)?(alpha|dropout|bias|pattern|modules|weights?)|alpha_\w+"
    r"|(peft|task)_type|peft_version|auto_mapping|base_model_name_or_path|revision|inference_mode"
    r"|fan_in_fan_out|modules_to_save|layers_to_transform|use_(dora|rslora)|eva_config"
    r"|trainable_token_indices|alora_invocation_tokens|beta[12]|deltaT|t(init|final)|total_step"
    r"|scaling|random_loc_seed|projection_prng_key|save_projection|d_initial|apply_GS"
    r"|use_effective_conv2d"
)
# Ways to initialize LoRA that need no data when the adapter is loaded.
INITIALIZATIONS = ("gaussian", "pissa", "olora", "eva", "orthogonal")


def _matching(patterns: list[str], paths: Iterable[str]) -> list[list[str]]:
    """A pattern from a file may take for ever, so it is matched in a process that can be ended."""
    if not patterns:
        return []
    command, given = [sys.executable, "-I", "-S", "-c", _MATCH], json.dumps([patterns, list(paths)])
    try:
        done = subprocess.run(
            command,
            input=given,
            capture_output=True,
            text=True,
            timeout=MATCHING_SECONDS,
            check=True,
        )
    except (subprocess.SubprocessError, OSError):
        raise Undecided("a pattern in the settings is faulty, or takes too long") from None
    found: list[list[str]] = json.loads(done.stdout)
    return found


def _named(names: Any, paths: list[str]) -> set[str]:
    """A text is a pattern, and a list has the ends of paths."""
    if isinstance(names, str):
        return set(_matching([names], paths)[0])
    if not isinstance(names, list | None):
        raise Undecided("a setting that names layers is neither a text nor a list")
    ends = tuple(f".{name}" for name in names or ())
    return {path for path in paths if f".{path}".endswith(ends)}


def _targeted(settings: Settings, paths: list[str]) -> set[str]:
    targets, numbers = settings.get("target_modules"), settings.get("layers_to_transform")
    if targets is None:
        raise Undecided("target_modules is left to the base model")
    found = set(paths) if targets == "all-linear" else _named(targets, paths)
    if numbers not in (None, []) and not isinstance(targets, str):
        lists = settings.get("layers_pattern") or "[^.]+"
        lists = "|".join(map(str, lists)) if isinstance(lists, list) else lists
        wanted = "|".join(map(str, numbers if isinstance(numbers, list) else [numbers]))
        if any(len(re.findall(r"\.\d+(?=\.)", path)) > 1 for path in found):
            raise Undecided("releases differ in which number of a path is that of its layer")
        found &= _named(rf".*\.({lists})\.({wanted})\..*", paths) | {*targets}
    return found - _named(settings.get("exclude_modules") or None, paths)


def _by_pattern(settings: Settings, name: str, patterns: str, paths: list[str]) -> dict[str, int]:
    """A number for each layer, which the first pattern that matches it overrides."""
    overrides = settings.get(patterns) or {}
    if not isinstance(overrides, dict):
        raise Undecided(f"{patterns} is no object")
    found = dict.fromkeys(paths, settings.get(name))
    matched = _matching([rf"(.*\.)?({key})" for key in overrides], paths)
    for number, some in reversed(list(zip(overrides.values(), matched, strict=True))):
        found |= dict.fromkeys(some, number)
    numbers = {path: each for path, each in found.items() if type(each) is int and each > 0}
    if len(numbers) < len(found):
        raise Undecided(f"{name} is not a positive number for every layer")
    return numbers


def _lora(settings: Settings, dimensions: int, rank: int, width: int) -> Weights:
    if dimensions == 0:
        if settings.get("use_dora") or settings.get("lora_bias"):
            raise Undecided("releases differ in what they make of such an adapter on an embedding")
        return {"lora_embedding_A": [rank, width], "lora_embedding_B": [width, rank]}
    kernel = [1] * (dimensions - 2)
    found = {"lora_A.weight": [rank, width, *kernel], "lora_B.weight": [width, rank, *kernel]}
    if settings.get("lora_bias"):
        found["lora_B.bias"] = [width]
    if settings.get("use_dora"):
        found["lora_magnitude_vector"] = [1, width, *kernel] if kernel else [width]
    return found


def _check_lora(settings: Settings, layers: Mapping[str, int], folder: ModulePath) -> None:
    text = source_text(folder.child("tuners", "lora", "layer.py"))
    way = settings.get("init_lora_weights")
    if isinstance(way, str):
        way = re.sub(r"_niter_\d+$", "", way)
        if way not in INITIALIZATIONS or f'"{way}"' not in text:
            raise Undecided(f"the adapter is initialized by {way}")
    for dimensions in set(layers.values()) - {0, 2}:
        if f"class Conv{dimensions - 2}d" not in text:
            raise Undecided(f"LoRA may not adapt a Conv{dimensions - 2}d")


def _weights(settings: Settings, layers: Mapping[str, int], width: int) -> dict[str, Weights]:
    """By layer. A length that depends on the base model is `width`."""
    kind, paths = settings["peft_type"], list(layers)
    if kind == "IA3":
        inputs = _named(settings.get("feedforward_modules"), paths)
        return {path: {"ia3_l": [1, width] if path in inputs else [width, 1]} for path in paths}
    if kind == "LN_TUNING":
        return {path: {"ln_tuning_layers.weight": [width]} for path in paths}
    if kind == "FOURIERFT":
        counts = _by_pattern(settings, "n_frequency", "n_frequency_pattern", paths)
        return {path: {"fourierft_spectrum": [counts[path]]} for path in paths}
    if kind not in ("LORA", "ADALORA", "LOHA", "HRA", "VERA"):
        raise Undecided(f"only a rehearsal knows the weights of a {kind} adapter")
    if kind == "ADALORA" and settings.get("rank_pattern"):
        raise Undecided("AdaLoRA has pruned its ranks")
    found = {}
    ranks = _by_pattern(settings, "init_r" if kind == "ADALORA" else "r", "rank_pattern", paths)
    for path, rank in ranks.items():
        down, up = [rank, width], [width, rank]
        found[path] = {
            "ADALORA": {"lora_A": down, "lora_B": up, "lora_E": [rank, 1]},
            "LOHA": {"hada_w1_a": up, "hada_w1_b": down, "hada_w2_a": up, "hada_w2_b": down},
            "HRA": {"hra_u": up},
            "VERA": {"vera_lambda_b": [width], "vera_lambda_d": [rank]},
        }.get(kind) or _lora(settings, layers[path], rank, width)
    return found


def _saved_shapes(settings: Settings, layers: Mapping[str, int], width: int) -> Weights:
    found: Weights = {}
    for path, weights in _weights(settings, layers, width).items():
        found |= {f"{ROOT}{path}.{name}": shape for name, shape in weights.items()}
    if settings["peft_type"] == "VERA" and settings.get("save_projection", True):
        found[f"{SHARED}vera_A"] = [settings["r"], width]
        found[f"{SHARED}vera_B"] = [width, settings["r"]]
    return found


def expected_shapes(
    folder: ModulePath, settings: Settings, layers: Mapping[str, int]
) -> dict[str, Any]:
    """`folder` is that of the release's source."""
    for name, value in settings.items():
        if value and not UNDERSTOOD.fullmatch(name) and not is_neutral(name, settings):
            raise Undecided(f"only a rehearsal shows what {name} does to the weights")
    if settings["peft_type"] == "LORA":
        _check_lora(settings, layers, folder)
    targeted = {path: layers[path] for path in sorted(_targeted(settings, list(layers)))}
    if not targeted:
        return {"error": "Target modules not found in the base model"}
    return {"shapes": [_saved_shapes(settings, targeted, width) for width in WIDTHS]}
