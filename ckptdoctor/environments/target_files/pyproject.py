"""The dependencies in a `pyproject.toml`: the standard tables, and those of Poetry and uv."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.environments.environment import UnreadPin
from ckptdoctor.environments.pins import MEASURED, Declaration, Include, Pin, TomlTable
from ckptdoctor.environments.target_files import poetry, requirements
from ckptdoctor.model.errors import UsageError


def _table(document: TomlTable, *keys: str) -> TomlTable:
    for key in keys:
        document = document.get(key, {})
    return document


def _read_list(table: TomlTable, key: str, path: str) -> list[Pin]:
    items, where = table.get(key, []), f"{path}, {key}"
    if not isinstance(items, list):
        raise UsageError(f'{where}: a list is expected here, as in ["torch==2.6.0"]')
    # A table in a dependency group only includes another group.
    texts = [item for item in items if not (isinstance(item, dict) and "include-group" in item)]
    return [requirements.parse_requirement(text.strip(), where) for text in texts]


def _required(document: TomlTable, path: str) -> Iterator[Pin]:
    project = _table(document, "project")
    yield from _read_list(project, "dependencies", path)
    if "requires-python" in project:
        where = f"{path}, requires-python"
        if not isinstance(project["requires-python"], str):
            raise UsageError(f'{where}: write it in quotes, as in ">=3.10"')
        yield Pin("python", where, poetry.parse_versions(project["requires-python"], where))
    # Beside the standard list, Poetry's table only narrows what that list installs.
    table = _table(document, "tool", "poetry", "dependencies")
    for pin, is_optional in poetry.read_dependencies(table, path):
        if not is_optional:
            yield replace(pin, is_constraint="dependencies" in project)


def _optional(document: TomlTable, path: str) -> Iterator[Pin]:
    extras = _table(document, "project", "optional-dependencies")
    for groups in (extras, _table(document, "dependency-groups")):
        for name in groups:
            yield from _read_list(groups, name, path)
    poetry_table = _table(document, "tool", "poetry")
    for pin, is_optional in poetry.read_dependencies(_table(poetry_table, "dependencies"), path):
        if is_optional:
            yield pin
    tables = [_table(group, "dependencies") for group in _table(poetry_table, "group").values()]
    for table in (*tables, _table(poetry_table, "dev-dependencies")):
        yield from (pin for pin, _ in poetry.read_dependencies(table, path))


def _read_uv_sources(sources: TomlTable, path: str) -> Iterator[Pin]:
    for name, value in sources.items():
        where = f"{path}, source of {name}"
        for source in value if isinstance(value, list) else [value]:
            location = next((source[key] for key in poetry.LOCATIONS if key in source), None)
            if location is None:
                continue
            pin = requirements.pin_at(name, location, where)
            if "marker" in source:
                pin = replace(pin, marker=requirements.parse_marker(source["marker"], where))
            yield replace(pin, is_choice=True)


def _with_uv_settings(pins: list[Pin], settings: TomlTable, path: str) -> Iterator[Pin]:
    overrides = _read_list(settings, "override-dependencies", path)
    overridden = {pin.name for pin in overrides}
    for pin in pins:
        yield Pin(pin.name, pin.where, marker=pin.marker) if pin.name in overridden else pin
    constraints = _read_list(settings, "constraint-dependencies", path)
    for pin in (*overrides, *constraints, *_read_uv_sources(_table(settings, "sources"), path)):
        yield replace(pin, is_constraint=True)


def _read_dynamic_list(document: TomlTable, path: str) -> Iterator[Include | UnreadPin]:
    files = _table(document, "tool", "setuptools", "dynamic", "dependencies").get("file", [])
    for file in [files] if isinstance(files, str) else files:
        yield Include(str(file), f"{path}, dynamic dependencies")
    if not files and not _table(document, "tool", "poetry", "dependencies"):
        yield UnreadPin("the dynamic dependencies", path, is_named=False)


def read(document: TomlTable, path: str) -> Iterator[Declaration | Include]:
    pins = list(_required(document, path))
    # Extras and groups need not be installed. But a torch, Python or numpy that only they name
    # has to come from one of them.
    open_names = set(MEASURED) - {pin.name for pin in pins}
    if "dependencies" in _table(document, "project").get("dynamic", ()):
        for entry in _read_dynamic_list(document, path):
            open_names.clear()
            yield entry
    optional = [pin for pin in _optional(document, path) if pin.name in open_names]
    pins += [replace(pin, is_choice=True) for pin in optional]
    yield from _with_uv_settings(pins, _table(document, "tool", "uv"), path)
