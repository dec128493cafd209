"""Names the forms of pandas objects that only some releases of pandas rebuild."""

from collections.abc import Iterator

from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import Call


def of(call: Call, cls: Global) -> Iterator[str]:
    yield from ()
