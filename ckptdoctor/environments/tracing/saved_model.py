"""A file's objects, each with the source of its class in the reader's environment."""

import ast
import functools
from collections.abc import Callable

from ckptdoctor.environments import attribute_use
from ckptdoctor.environments.attribute_use import Assignment
from ckptdoctor.environments.class_source import ClassSource, Resolve, read_class
from ckptdoctor.model.facts import Global, SavedObject

CONSTRUCTORS = ("__init__", "__post_init__")
# For a torch without source. Source: `dir(torch.nn.Module())` in torch 1.4, 1.12, 2.6 and 2.13.
MODULE_PREFIXES = ("_", "register_", "named_")
MODULE_MEMBERS = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda
    double dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia parameters requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
"""


class ClassFacts:
    """What a class's source says about the attributes of its instances."""

    def __init__(self, source: ClassSource, torch_has: Callable[[Global, str], bool]) -> None:
        self.source, self._torch_has = source, torch_has

    @functools.cached_property
    def assignments(self) -> dict[str, list[Assignment]]:
        return attribute_use.assignments_in(self.source, *CONSTRUCTORS)

    @functools.cached_property
    def mentioned(self) -> set[str]:
        return set().union(*map(attribute_use.mentioned_in, self.source.nodes))

    @functools.cached_property
    def known(self) -> set[str]:
        """What it mentions, and the names in its body, such as the fields of a dataclass."""
        lines = (line for node in self.source.nodes for line in getattr(node, "body", ()))
        targets = (getattr(line, "target", None) for line in lines)
        return self.mentioned | {each.id for each in targets if isinstance(each, ast.Name)}

    @functools.cached_property
    def restored(self) -> set[str]:
        """What the class's own pickling may supply."""
        found = set(attribute_use.set_by(self.source, "__setstate__"))
        for method in ("__getstate__", "__setstate__"):
            for member in self.source.members(method):
                found |= attribute_use.mentioned_in(member.node)
        return found

    def expects(self, name: str) -> bool:
        """Whether every instance that this release makes has the attribute."""
        assignments = self.assignments.get(name, [])
        if self.source.member("__setattr__") and self.source.member("__getattr__"):
            # A plain assignment may put the value anywhere.
            assignments = [each for each in assignments if each.value is None]
        if not any(each.always for each in assignments) or name.startswith("__"):
            return False
        if self.source.member(name) or name in self.restored:
            return False
        return not any(name in attribute_use.deleted_in(node) for node in self.source.nodes)

    @property
    def may_supply_any(self) -> bool:
        if any(base.package != "torch" for base in self.source.unread_bases):
            return True
        return any(map(self.source.member, ("__getattr__", "__setstate__")))

    def may_inherit(self, name: str) -> bool:
        """Whether a base may have the name, although none with source does."""
        bases = self.source.unread_bases
        return any(base.package != "torch" or self._torch_has(base, name) for base in bases)


class SavedModel:
    def __init__(
        self, objects: tuple[SavedObject, ...], resolve: Resolve, resolve_in_torch: Resolve
    ) -> None:
        """`resolve_in_torch` finds the source of torch's own classes."""
        self.objects, self.resolve, self._resolve_in_torch = objects, resolve, resolve_in_torch
        self.values = [dict(saved.attributes) for saved in objects]
        self.classes: dict[Global, ClassFacts] = {}
        for name in dict.fromkeys(saved.cls for saved in objects):
            if source := read_class(name, resolve):
                self.classes[name] = ClassFacts(source, self._torch_has)

    def _torch_has(self, base: Global, name: str) -> bool:
        source = read_class(Global.parse(str(base)), self._resolve_in_torch)
        if source is None and str(base).endswith(("nn.Module", "nn.modules.module.Module")):
            return name.startswith(MODULE_PREFIXES) or name in MODULE_MEMBERS.split()
        return source is None or bool(source.unread_bases or source.member(name))

    def is_installed(self, name: Global) -> bool:
        """Whether the class, or one that it derives from, is a library's and not the user's."""
        lineage = self.classes[name].source.lineage if name in self.classes else ()
        files = (self.resolve(each).file for each, node in lineage if node)
        return any(file and file.is_in_library for file in files)

    def class_of(self, index: int) -> ClassFacts | None:
        return self.classes.get(self.objects[index].cls)

    def lacking(self, index: int) -> list[str]:
        """What the object would have if the reader's release had made it."""
        cls = self.class_of(index)
        if cls is None:
            return []
        return [n for n in cls.assignments if n not in self.values[index] and cls.expects(n)]
