"""The differences between two files, as the user reads them."""

import os

from ckptdoctor.operations.comparing import Comparison
from ckptdoctor.report.commands import Invocation, as_argument, beside
from ckptdoctor.report.terminal import Terminal
from ckptdoctor.runtime import wording


def show(
    out: Terminal, found: Comparison, paths: tuple[str, str], deep: bool, invocation: Invocation
) -> None:
    for path, prefix in zip(paths, found.prefixes, strict=True):
        if prefix:
            out.line(("prefix", "bold"), f": the keys of {path} start with '{prefix}'")
    labels = {"only-first": f"only in {paths[0]}", "only-second": f"only in {paths[1]}"}
    for kind, key, detail in found.differences:
        more = f" is {detail} in {paths[1]}" if kind == "renamed" else f": {detail}" * bool(detail)
        out.line((labels.get(kind, kind), "bold"), f": {key or '(the value)'}{more}")
    if found.flags and os.path.exists(paths[0]):
        first = as_argument(paths[0])
        out.line(
            ("help: ", "bold"),
            invocation.line("convert", first, *found.flags, "-o", beside(first, "converted")),
        )
    compared = "keys, shapes, dtypes and values" if deep else "keys, shapes and dtypes"
    result = (
        f"the same {compared}"
        if found.is_same
        else wording.count(len(found.differences), "difference")
    )
    out.line(f"{wording.count(found.shared, 'tensor')} in both; {result}.")
