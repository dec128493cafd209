"""Values whose type the target lacks, and whose stand-in behaves alike."""

from pathlib import PurePosixPath, PureWindowsPath

from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.pickles.nodes import Node, call, callee_of, fields, name, named


def version_as_text(editor: GraphEditor, node: Node) -> Node:
    match callee_of(node), getattr(node, "arguments", None):
        case ("torch.torch_version", "TorchVersion"), (str(text),):
            editor.note(node, "a TorchVersion becomes a str")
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


def native_path(editor: GraphEditor, node: Node) -> Node:
    callee = callee_of(node)
    if callee and callee.name in ("WindowsPath", "PosixPath") and (text := path_text(node)):
        editor.note(node, f"a {callee.name} becomes a Path of the system that loads it")
        return call("pathlib.Path", text)
    return node


def function_by_its_public_name(editor: GraphEditor, node: Node) -> Node:
    """`torch.tanh` is pickled as a member of a private class, whose name has changed."""
    path = named(node)
    if path and path.module == "torch._C" and path.name.startswith("_VariableFunctions"):
        _, _, function = path.name.partition(".")
        return name(f"torch.{function}") if function else node
    return node


def hook_without_wrapper(editor: GraphEditor, node: Node) -> Node:
    """The wrapper only calls the hook, unless it also hands it the module."""
    is_wrapper = callee_of(node) == ("torch.nn.modules.module", "_WrappedHook")
    state = fields(node.state) if is_wrapper else {}
    if "hook" not in state or state.get("with_module") is not False:
        return node
    editor.note(node, "the hook is stored without its wrapper")
    return state["hook"]
