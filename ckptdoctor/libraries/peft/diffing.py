"""An adapter's settings in one spelling, for `diff`."""

import json
from collections.abc import Iterator

from ckptdoctor.libraries.peft import CONFIG
from ckptdoctor.libraries.peft.read import AdapterRecord
from ckptdoctor.libraries.peft.settings import is_neutral
from ckptdoctor.model.library_records import Settings

SETS = ("target_modules", "exclude_modules", "feedforward_modules")  # saved in a random order


def settings(record: AdapterRecord, folder: str) -> Iterator[Settings]:
    values = json.loads(record.settings or "{}")
    values.pop("peft_version", None)
    for name in SETS:
        if isinstance(values.get(name), list):
            values[name] = sorted(values[name], key=str)
    yield Settings(CONFIG, values, [name for name in values if is_neutral(name, values)])
