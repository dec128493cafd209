"""Where a run stood, and its arguments, for `diff`."""

import json
from collections.abc import Iterator

from ckptdoctor.libraries.transformers.trainer import ARGUMENTS, STATE
from ckptdoctor.libraries.transformers.trainer.read import CheckpointRecord, saved_arguments
from ckptdoctor.model.library_records import Settings

SCALARS = (bool, int, float, str)


def settings(record: CheckpointRecord, folder: str) -> Iterator[Settings]:
    """Releases add and drop many of these, so only those that both sides have count."""
    saved = {STATE: json.loads(record.state or "{}"), ARGUMENTS: saved_arguments(folder)}
    for member, given in saved.items():
        values = {n: v for n, v in given.items() if type(v) in SCALARS and not n.startswith("_")}
        yield Settings(member, values, neutral=values)
