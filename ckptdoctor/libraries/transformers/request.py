"""What a rehearsal is told of a config: all but the settings that name code or a place."""

import re
from typing import Any

from ckptdoctor.model import limits

QUANTIZATION = "quantization_config"
IMPLEMENTATION = re.compile(r"_?(attn|experts)_implementation(_internal)?")
LEFT_OUT = re.compile(
    rf"auto_map|custom_pipelines|_?name_or_path|configuration_files|transformers_weights"
    rf"|kernel_config|{QUANTIZATION}|{IMPLEMENTATION.pattern}"
)
BUILT_IN = (None, "eager", "sdpa")  # they need no other package, and no device
COUNT = re.compile(r"(\w+_)?n?(layers?|depths?|blocks|experts|stages)")
LABELS = ("id2label", "label2id")


class Cleaned:
    """Raises LimitExceeded for a model that would take long to build."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.implementations: list[str] = []  # those that aren't built in
        self.places: list[str] = []  # the settings whose text may name a path or a repository
        self.config = self._clean(config, "", 0)

    def _section(self, section: dict[str, Any], depth: int) -> dict[str, Any]:
        cleaned = {}
        for name, value in section.items():
            if IMPLEMENTATION.fullmatch(name):
                chosen = value.values() if isinstance(value, dict) else [value]
                self.implementations += [str(each) for each in chosen if each not in BUILT_IN]
            elif name == "use_pretrained_backbone":
                cleaned[name] = False
            elif not LEFT_OUT.fullmatch(name):
                cleaned[name] = self._clean(value, name, depth + 1)
        return cleaned

    def _clean(self, value: Any, name: str, depth: int) -> Any:
        limits.KEY_DEPTH.check(depth)
        if name in LABELS:
            return value
        if isinstance(value, dict):
            return self._section(value, depth)
        if isinstance(value, list):
            return [self._clean(item, name, depth + 1) for item in value]
        if isinstance(value, int) and COUNT.fullmatch(name):
            limits.LAYERS.check(value)
        if isinstance(value, int) and name == "num_labels":
            limits.STATE_DICT.check(value)
        if isinstance(value, str) and re.search(r"[/\\]|\.\.|^~", value):
            self.places.append(name)
            return ""
        return value
