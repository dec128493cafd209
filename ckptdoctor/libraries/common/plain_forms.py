"""What the conversion of one value gives: its plain form, or the reason that it has none."""

from typing import NamedTuple

from ckptdoctor.pickles.nodes import Node


class PlainForm(NamedTuple):
    value: Node  # its parts may still need their own conversion
    change: str | None  # None: it is listed with the value that holds it


class NoPlainForm(Exception):
    """No plain value means the same. The caller adds the key path."""

    def __init__(self, why: str, advice: str = "--drop it") -> None:
        super().__init__(f"{why}; {advice}")
        self.why = why


def becoming(value: Node, was: object, now: str) -> PlainForm:
    return PlainForm(value, f"the {was} becomes a {now}")
