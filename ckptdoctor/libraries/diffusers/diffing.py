"""The settings of a pipeline or a component, for `diff`."""

import json
from collections.abc import Iterator

from ckptdoctor.knowledge import intervals
from ckptdoctor.libraries.diffusers import INDEX, LIBRARY
from ckptdoctor.libraries.diffusers.read import ComponentRecord, PipelineRecord
from ckptdoctor.model.library_records import Settings

CLASS = "_class_name"


def _is_default(cls: str, name: str, value: object) -> bool:
    rows = intervals.library_table(LIBRARY).rows(cls).get(name)
    if not rows:
        return value in (None, [None, None])  # the latter is a component that is left out
    return all(default != "computed" and json.loads(default) == value for _, default in rows)


def settings(record: ComponentRecord | PipelineRecord, folder: str) -> Iterator[Settings]:
    if isinstance(record, PipelineRecord):
        member, given = INDEX, json.loads(record.index or "{}")
    else:
        member, given = record.config_name, json.loads(record.config or "{}")
    values = {name: v for name, v in given.items() if name == CLASS or not name.startswith("_")}
    cls = str(given.get(CLASS))
    yield Settings(
        member, values, [name for name, v in values.items() if _is_default(cls, name, v)]
    )
