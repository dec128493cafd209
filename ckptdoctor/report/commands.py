"""The next step for a file, as a command that carries the flags of this run."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ckptdoctor.diagnosis.options import Options
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.formats import layouts
from ckptdoctor.model import tree
from ckptdoctor.model.call import library_loader
from ckptdoctor.model.findings import Finding, Severity, Verdict
from ckptdoctor.model.fixes import Repack
from ckptdoctor.model.naming import is_named_by_hash
from ckptdoctor.remote import urls
from ckptdoctor.runtime.quoting import command_line


@dataclass(frozen=True)
class Invocation:
    program: tuple[str, ...] = ("ckptdoctor",)  # as this run was started
    options: Options = Options()  # noqa: RUF009 (it is immutable)

    def line(self, *words: str) -> str:
        return command_line((*self.program, *words))

    def flags(self) -> Iterator[str]:
        options = self.options
        valued: dict[str, Sequence[object]] = {
            "--python": [options.python],
            "--target": options.targets,
            "--loader": [options.loader],
            "--map-location": [options.map_location],
            "--safe-global": options.safe_globals,
            "--path": options.code_paths,
            "--script": [options.script],
            "--memory": [options.memory],
            "--index-url": [options.index.url and urls.address(options.index.url)],  # no login
        }
        for flag, values in valued.items():
            for value in values:
                yield from () if value is None else (flag, str(value))
        if options.weights_only is not None:
            yield "--weights-only" if options.weights_only else "--no-weights-only"
        if not options.rehearsal:
            yield "--no-rehearsal"
        if options.index.offline:
            yield "--offline"


def beside(path: str, word: str) -> str:
    """A new name, so that a change which loses something leaves the original."""
    path = path.rstrip("/\\")
    if os.path.isdir(path) and layouts.all_weight_files(path):  # it stays a folder
        name = os.path.basename(tree.place_of(path))
        if is_named_by_hash(path):  # nothing is added to the hub's cache
            return f"{name[:8]}.{word}"
        return f"{path if os.path.basename(path) == name else tree.place_of(path)}.{word}"
    stem, suffix = os.path.splitext(path)
    return f"{stem}.{word}{suffix or '.pt'}"


def _flags(findings: Sequence[Finding]) -> list[str]:
    groups: dict[tuple[str, ...], None] = {}
    for finding in findings:
        words = finding.flags if not finding.fixes else ()
        starts = [n for n, word in enumerate(words) if word.startswith("--")]
        groups |= dict.fromkeys(
            words[a:b] for a, b in zip(starts, [*starts[1:], None], strict=False)
        )
    return [word for group in groups for word in group]


def _command(file: FileReport, findings: Sequence[Finding], invocation: Invocation) -> str:
    flags, path = _flags(findings), as_argument(file.path)
    is_repair = all(f.fixes == (Repack(),) or f.flags == ("--salvage",) for f in findings)
    verb = "repair" if is_repair else "convert"
    is_unpacked = any(finding.code == "unpacked" for finding in findings)
    word = "repaired" if is_repair else "converted"
    keeps_original = flags or is_unpacked or is_named_by_hash(path)
    result = beside(path, word)
    if "safetensors" in flags:
        result = os.path.splitext(result)[0] + ".safetensors"
    output = ("-o", result) if keeps_original else ("--in-place",)
    if "--loader" in flags:
        invocation = replace(invocation, options=replace(invocation.options, loader=None))
    elif file.facts and (own := library_loader(file.facts)) and own.name == file.loader:
        invocation = replace(invocation, options=replace(invocation.options, loader=own.name))
    return invocation.line(verb, path, *invocation.flags(), *flags, *output)


def _pin_command(file: FileReport, invocation: Invocation) -> str:
    """Without the target, which `pin` would hold fixed."""
    free = replace(invocation, options=replace(invocation.options, python=None, targets=()))
    return free.line("pin", as_argument(file.part_of or file.path), *free.flags())


def help_for(
    file: FileReport, invocation: Invocation, may_pin: bool = True
) -> list[tuple[str, ...]]:
    """For each finding, the lines of help. A command is given only if it cures every error."""
    errors = [finding for finding in file.findings if finding.severity is Severity.ERROR]
    sheds_classes = "--state-dict" in _flags(errors)
    curable = [f for f in errors if f.fixes or f.flags or (sheds_classes and f.offset is not None)]
    is_curable = bool(errors) and curable == errors and os.path.exists(file.path)
    # A conversion also waits for what only the user can mend, such as a library that is missing.
    is_theirs = all(f.fixes or f.code == "name-missing" for f in errors)
    fixable = [f for f in errors if f.fixes and is_theirs and os.path.exists(file.path)]
    faults = [f for f in file.findings if f.effect is not Verdict.LOADS and not f.fixes]
    for_pin = [f for f in faults if may_pin and f.suggests_pin]
    lines = []
    for finding in file.findings:
        commands, later = [], []
        if is_curable and finding is errors[0]:
            commands.append(_command(file, errors, invocation))
        elif fixable and finding is fixable[0] and not is_curable:
            later.append(f"with the other errors settled: {_command(file, fixable, invocation)}")
        elif not errors and finding.flags and os.path.exists(file.path):
            commands.append(_command(file, [finding], invocation))
        if for_pin and finding is for_pin[0]:
            later.append(f"to find releases that load it: {_pin_command(file, invocation)}")
        advice = (
            f"or {line}" if commands and line[:1].islower() else line for line in finding.advice
        )
        lines.append((*commands, *advice, *later))
    return lines


def as_argument(path: str) -> str:
    """A path that no program takes for an option."""
    return os.path.join(os.curdir, path) if path.startswith("-") else path
