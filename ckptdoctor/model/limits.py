"""Bounds on the work that a file can ask for. Each lies far above what real files need."""

from typing import NamedTuple

from ckptdoctor.model.errors import LimitExceeded


class Limit(NamedTuple):
    name: str
    most: int

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise LimitExceeded(f"{self.name}: {amount:,}, and the limit is {self.most:,}")


NESTING = Limit("levels of nesting in a pickle", 100_000)
STACK = Limit("values waiting on a pickle's stack", 2_000_000)
MEMO_GAP = Limit("memo slots that a pickle skips", 10_000_000)
LINE = Limit("bytes in one line of a text pickle", 1 << 29)
MEMBERS = Limit("members of an archive", 2_000_000)
WRAPPERS = Limit("files nested in one another", 8)
DESCRIPTION = Limit("bytes of JSON or TorchScript code", 100_000_000)
KEY_DEPTH = Limit("levels of dicts or submodules whose keys are edited", 200)
STATE_DICT = Limit("entries of a state_dict", 2_000_000)
LAYERS = Limit("layers or experts in a model's settings", 5_000)

FREE_EXPANSION = 64 << 20
EXPANSION_RATIO = 200


def expansion(compressed_size: int) -> Limit:
    return Limit("bytes of unpacked data", max(FREE_EXPANSION, EXPANSION_RATIO * compressed_size))
