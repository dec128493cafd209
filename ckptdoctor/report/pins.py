"""The result of `pin`: as a requirements file, as the reasons why there is none, and as JSON."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ckptdoctor.model.findings import Verdict
from ckptdoctor.operations.pinning import Bound, Misfit, PinLine, Pins
from ckptdoctor.remote import urls
from ckptdoctor.report import as_json, passed_over
from ckptdoctor.report.commands import Invocation, help_for
from ckptdoctor.report.terminal import Terminal
from ckptdoctor.runtime import wording
from ckptdoctor.runtime.quoting import command_line

FILE_NAME = "requirements.txt"
LONGEST_REASON = 160


def install_commands(found: Pins, invocation: Invocation) -> list[str]:
    if not found.lines:
        return []
    install = ["uv", "pip", "install", "-r", FILE_NAME]
    if found.exclude_newer:
        install += ["--exclude-newer", found.exclude_newer.isoformat()]
    if url := invocation.options.index.url:
        install += ["--index-url", urls.address(url)]
    return [command_line(["uv", "venv", "--python", found.pins["python"]]), command_line(install)]


def _comment(line: PinLine, verdict: Verdict) -> str:
    if line.oldest is None or line.newest is None:
        return line.why
    oldest, newest = line.oldest.version, line.newest.version
    verb = "work" if verdict is Verdict.LOADS else "fit"
    span = f"only {oldest} {verb}s" if oldest == newest else f"{oldest} to {newest} {verb}"
    return f"{span}; this is {line.why}"


def _ends(line: PinLine) -> Iterator[str]:
    for bound, side in ((line.oldest, "older"), (line.newest, "newer")):
        if bound:
            reason = textwrap.shorten(bound.reason or "", LONGEST_REASON, placeholder=" ..")
            fate = "unknown for" if bound.is_open else "not"
            yield f"{fate} {bound.beyond}: {reason}" if bound.beyond else f"there is no {side} one"


def _header(found: Pins, invocation: Invocation) -> list[str]:
    lines = [f"For {path}, loaded with {loader}." for path, loader in found.loaders.items()]
    if len(lines) > 8:
        lines[8:] = [f"And for {wording.count(len(lines) - 8, 'other file')}."]
    if found.is_trusted:
        lines.append("Pass weights_only=False, which lets the file run any code.")
    if found.own_code:
        modules = wording.some(found.own_code, 20)
        lines.append(f"Taken for your own code: {modules}. --with NAME adds a distribution.")
    if found.device:
        lines.append(f"The load needs a {found.device} device, or map_location='cpu'.")
    for misfit in found.misfits:
        for finding in misfit.report.findings:
            if finding.effect is Verdict.UNKNOWN:
                lines.append(f"Unknown for {misfit.report.path}: {finding.message}.")
    lines.append("Towards the ends of a range, other lines may have to change too.")
    lines.append(f"Save this as {FILE_NAME}, and on {found.system} run:")
    return lines + [f"  {command}" for command in install_commands(found, invocation)]


def show_requirements(out: Terminal, found: Pins, invocation: Invocation) -> None:
    """pip installs no Python, so that pin is a comment."""
    for text in _header(found, invocation):
        out.line((f"# {text}", "dim"))
    for line in found.lines:
        pin = f"{'# ' * (line.name == 'python')}{line.name}=={line.version}"
        # The full stop also keeps a backslash from joining the next line to this comment.
        out.line((pin, "bold"), (f"  # {_comment(line, found.verdict)}.", "dim"))
        for end in _ends(line):
            out.line((f"    # {end}.", "dim"))


def _invocation_for(misfit: Misfit, invocation: Invocation) -> Invocation:
    targets = (misfit.target,) if misfit.target else invocation.options.targets
    return replace(invocation, options=replace(invocation.options, python=None, targets=targets))


def show_failure(out: Terminal, found: Pins, invocation: Invocation) -> None:
    out.line(("No pins: ", "bold red"), found.reason or "")
    for misfit in found.misfits:
        report = misfit.report
        where = f" in {misfit.target}" if misfit.target else ""
        out.line((report.path, "bold"), f": {report.verdict}{where}")
        helps = help_for(report, _invocation_for(misfit, invocation), may_pin=False)
        for finding, lines in zip(report.findings, helps, strict=True):
            if finding.effect is not Verdict.LOADS:
                out.finding(finding, report.path, report.loader, lines)


def _bound_fields(bound: Bound | None) -> dict[str, Any] | None:
    return bound and {key: value for key, value in bound._asdict().items() if value}


def fields(found: Pins, invocation: Invocation) -> dict[str, Any]:
    ranges = {}
    for line in found.lines:
        ends = {"oldest": _bound_fields(line.oldest), "newest": _bound_fields(line.newest)}
        ranges[line.name] = {"why": line.why, **(ends if line.oldest else {})}
    misfits = []
    for misfit in found.misfits:
        file = as_json.file_fields(misfit.report, _invocation_for(misfit, invocation))
        misfits.append({"file": file, "target": misfit.target})
    return {
        "pins": found.pins,
        "verdict": found.verdict.value,
        "reason": found.reason,
        "ranges": ranges,
        "loaders": found.loaders,
        "weights_only": False if found.is_trusted else None,
        "own_code": found.own_code,
        "os": found.system,
        "device": found.device,
        "exclude_newer": found.exclude_newer and found.exclude_newer.isoformat(),
        "commands": install_commands(found, invocation),
        "misfits": misfits,
        "passed_over": passed_over.json_of(found.passed_over),
    }
