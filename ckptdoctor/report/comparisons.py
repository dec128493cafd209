"""The differences between two files or folders, as the user reads them."""

import os
from typing import Any

from ckptdoctor.operations.comparing import Comparison
from ckptdoctor.report.as_json import with_finite_numbers
from ckptdoctor.report.commands import Invocation, as_argument, beside
from ckptdoctor.report.terminal import Terminal
from ckptdoctor.runtime import wording
from ckptdoctor.values import has_numpy, numpy_needed


def json_fields(found: Comparison) -> dict[str, Any]:
    differences = []
    for difference in found.differences:
        change = found.changes[difference.key]._asdict() if difference.kind == "values" else {}
        differences.append(with_finite_numbers(difference._asdict() | change))
    fields = {
        "same": found.is_same,
        "shared": found.shared,
        "prefixes": found.prefixes,
        "differences": differences,
        "tied": found.tied,
    }
    if found.equal is not None:
        fields |= {"equal": found.equal, "changed": len(found.changes)}
        fields["changed_under"] = found.changed_under or None
    return fields


def _show_changes(out: Terminal, found: Comparison) -> None:
    if not has_numpy():
        out.line(("note: ", "bold"), f"the size of a change needs {numpy_needed()}")
    under = f", all under `{found.changed_under}`" if found.changed_under else ""
    out.line(f"{found.equal:,} equal, {len(found.changes):,} changed{under}.")


def show(
    out: Terminal, found: Comparison, paths: tuple[str, str], is_exact: bool, invocation: Invocation
) -> None:
    """`is_exact` says that no tolerance was given."""
    for path, prefix in zip(paths, found.prefixes, strict=True):
        if prefix:
            out.line(("prefix", "bold"), f": the keys of {path} start with '{prefix}'")
    labels = {"only-first": f"only in {paths[0]}", "only-second": f"only in {paths[1]}"}
    for kind, key, detail in found.differences:
        more = f" is {detail} in {paths[1]}" if kind == "renamed" else f": {detail}" * bool(detail)
        out.line((labels.get(kind, kind), "bold"), f": {key or '(the value)'}{more}")
    for key, twin in found.tied.items():
        out.line(("note: ", "bold"), f"{key} is tied to {twin}, and only one side saves both")
    if found.flags and os.path.exists(paths[0]):
        first = as_argument(paths[0])
        out.line(
            ("help: ", "bold"),
            invocation.line("convert", first, *found.flags, "-o", beside(first, "converted")),
        )
    if found.changes:
        _show_changes(out, found)
    compared = (
        "keys, shapes and dtypes" if found.equal is None else "keys, shapes, dtypes and values"
    )
    if not is_exact:
        compared = "keys and shapes, and values within the tolerance"
    result = (
        f"the same {compared}"
        if found.is_same
        else wording.count(len(found.differences), "difference")
    )
    out.line(f"{wording.count(found.shared, 'tensor')} in both; {result}.")
