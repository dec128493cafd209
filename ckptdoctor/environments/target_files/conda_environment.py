"""conda's `environment.yml`, as people write it and as `conda env export` does."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.markers import Marker

from ckptdoctor.environments.environment import UnreadPin
from ckptdoctor.environments.pins import Declaration, Include
from ckptdoctor.environments.target_files import conda_specs, requirements
from ckptdoctor.model.errors import UsageError

if TYPE_CHECKING:
    from yaml import Node

# mamba's way to install a package on some systems only.
SELECTORS = {
    "sel(linux)": "sys_platform == 'linux'",
    "sel(osx)": "sys_platform == 'darwin'",
    "sel(unix)": "os_name == 'posix'",
    "sel(win)": "sys_platform == 'win32'",
}


def _compose(text: str, path: str) -> "Node | None":
    """Nodes know their lines and keep repeated keys, and the version 3.10 stays text in them."""
    import yaml

    try:
        root: Node | None = yaml.compose(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise UsageError(f"{path} is not valid YAML: {reason}") from None
    return root


def _kind(node: "Node") -> str:
    return node.tag.rpartition(":")[2]


def _where(node: "Node", path: str) -> str:
    return f"{path}, line {node.start_mark.line + 1}"


def _text(node: "Node", path: str) -> str:
    if _kind(node) != "str":
        raise UsageError(f"{_where(node, path)}: a package is expected here, as in - pytorch=2.1")
    return str(node.value).strip()


def _items(node: "Node", path: str) -> "list[Node]":
    if _kind(node) == "seq":
        return list(node.value)
    if node.value == "":
        return []
    raise UsageError(f"{_where(node, path)}: a list is expected here, with `- ` before each item")


def _read_section(key: "Node", value: "Node", path: str) -> Iterator[Declaration | Include]:
    name, where = _text(key, path), _where(key, path)
    if name == "pip":
        for item in _items(value, path):
            for line in _text(item, path).splitlines():
                yield from requirements.read_line(line.strip(), _where(item, path))
    elif name in SELECTORS:
        pin = conda_specs.parse(_text(value, path), where)
        yield replace(pin, marker=Marker(SELECTORS[name]))
    else:
        raise UsageError(f"{where}: can't read `{name}:`; write a package like - pytorch=2.1")


def _read_dependency(node: "Node", path: str) -> Iterator[Declaration | Include]:
    if _kind(node) == "map":
        for key, value in node.value:
            yield from _read_section(key, value, path)
        return
    text, where = _text(node, path), _where(node, path)
    if conda_specs.is_package_file(text):
        yield from conda_specs.read_package_file(text, where)
    elif text:
        yield conda_specs.parse(text.partition("#")[0], where)


def read(text: str, path: str) -> Iterator[Declaration | Include]:
    root = _compose(text, path)
    fields = root.value if root and _kind(root) == "map" else []
    lists = [value for key, value in fields if key.value == "dependencies"]
    if len(lists) != 1:
        raise UsageError(f"{path} has {len(lists)} lists of `dependencies:`, and needs one")
    for node in _items(lists[0], path):
        yield from _read_dependency(node, path)
    for key, _ in fields:
        if key.value == "pip":
            yield UnreadPin("a `pip:` outside `dependencies:`", _where(key, path), is_named=False)
