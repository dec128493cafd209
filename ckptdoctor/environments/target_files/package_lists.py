"""What `conda list`, `mamba list` and `pip list` print, as a table or as JSON."""

import re
from collections.abc import Iterator
from typing import Any

from ckptdoctor.environments.pins import Pin, unreadable
from ckptdoctor.environments.target_files import conda_specs

_HEADING = re.compile(r"(Name|Package)\s+Version\b.*")
# The columns are the name, the version, and then conda's build and channel or pip's folder.
_ROW = re.compile(r"(\w[\w.-]*)\s+([\w.+!-]+)(?:\s+(\S+)(?:\s+[^\d\s].*)?)?")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Leaves out comments, the title, and the rule under the heading."""
    for number, line in enumerate(text.split("\n"), 1):
        line = line.partition("#")[0].strip()
        if any(map(str.isalnum, line)) and not line.startswith(conda_specs.MAMBA_TITLE):
            yield number, line


def is_table(text: str) -> bool:
    if text.lstrip().startswith("# packages in environment"):
        return True
    _, first = next(_lines(text), (0, ""))
    row = _ROW.fullmatch(first)
    return bool(_HEADING.fullmatch(first) or (row and row[2][0].isdigit()))


def read_table(text: str, path: str) -> Iterator[Pin]:
    for number, line in _lines(text):
        where = f"{path}, line {number}"
        if _HEADING.fullmatch(line):
            continue
        if row := _ROW.fullmatch(line):
            yield conda_specs.pin_of(row[1], row[2], row[3] or "", where)
        elif len(line.split()) == 1:  # A file for `conda create --file` mixes both spellings.
            yield conda_specs.parse(line, where)
        else:
            raise unreadable(line, where)


def read_records(records: list[dict[str, Any]], path: str) -> Iterator[Pin]:
    for record in records:
        build = record.get("build_string", "")
        yield conda_specs.pin_of(record["name"], record["version"], build, path)
