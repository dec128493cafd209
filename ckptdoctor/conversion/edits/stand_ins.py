"""Values whose type the target lacks, and whose stand-in behaves alike."""

from pathlib import PurePosixPath, PureWindowsPath

from ckptdoctor.conversion.workbench import Workbench
from ckptdoctor.pickles.nodes import Node, call, callee_of


def version_as_text(bench: Workbench, node: Node) -> Node:
    match callee_of(node), getattr(node, "arguments", None):
        case ("torch.torch_version", "TorchVersion"), (str(text),):
            bench.note(node, "a TorchVersion becomes a str")
            return text
    return node


def path_text(node: Node) -> str | None:
    """A pickled path, with forward slashes."""
    callee = callee_of(node)
    if callee is None or callee.package != "pathlib" or not callee.name.endswith("Path"):
        return None
    if type(node.arguments) is not tuple or not all(isinstance(p, str) for p in node.arguments):
        return None
    flavour = PureWindowsPath if "Windows" in callee.name else PurePosixPath
    return flavour(*map(str, node.arguments)).as_posix()


def native_path(bench: Workbench, node: Node) -> Node:
    callee = callee_of(node)
    if callee and callee.name in ("WindowsPath", "PosixPath") and (text := path_text(node)):
        bench.note(node, f"a {callee.name} becomes a Path of the system that loads it")
        return call("pathlib.Path", text)
    return node
