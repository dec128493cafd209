"""What a name in a pickle turns out to be in an environment."""

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.model.facts import Global

if TYPE_CHECKING:
    import ast


class Status(Enum):
    FOUND = "found"
    NO_MODULE = "no module"
    NO_NAME = "no name"
    UNKNOWN = "unknown"


class Arity(NamedTuple):
    least: int
    most: int | None

    @classmethod
    def parse(cls, text: str) -> "Arity":
        least, _, most = text.partition("-")
        return cls(int(least), int(most) if most else None)

    def admits(self, count: int) -> bool:
        return self.least <= count and (self.most is None or count <= self.most)

    def __str__(self) -> str:
        if self.most is None:
            return f"at least {self.least}"
        return str(self.least) if self.least == self.most else f"{self.least} to {self.most}"


class Definition(NamedTuple):
    """Where a name leads, after its re-exports."""

    name: Global
    node: "ast.AST | None" = None  # the class, the function or the assigned value, if it was read


@dataclass(frozen=True)
class Symbol:
    status: Status
    where: str = ""  # the release or file that was looked in or, if unknown, the reason
    missing_module: str | None = None
    is_measured: bool = False  # it belongs to torch, numpy or the standard library
    is_class: bool | None = None
    call_arity: Arity | None = None
    new_arity: Arity | None = None
    torch_base: str | None = None  # the torch.nn class whose `forward` it uses
    definition: Definition | None = field(default=None, compare=False)
    file: ModulePath | None = field(default=None, compare=False)  # that of the definition


def unknown(reason: str) -> Symbol:
    return Symbol(Status.UNKNOWN, reason)
