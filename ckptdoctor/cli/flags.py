"""The flags that every judging command takes."""

import functools
import inspect
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

from ckptdoctor.cli import exits, settings
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model.errors import UsageError
from ckptdoctor.model.findings import Verdict
from ckptdoctor.remote.index import IndexSettings
from ckptdoctor.report.commands import Invocation
from ckptdoctor.runtime.wording import parse_size

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OfflineFlag = Annotated[
    bool, typer.Option("--offline", help="Don't ask the package index; use only the cache.")
]
IndexUrlFlag = Annotated[
    str | None,
    typer.Option(
        "--index-url",
        metavar="URL",
        help="The package index for declared libraries. Default: that of pip or uv.",
        show_default=False,
    ),
]


@dataclass(frozen=True)
class Run:
    """What a judging command gets in place of those flags."""

    options: Options
    invocation: Invocation
    as_json: bool
    ignored: tuple[str, ...]

    def shown(self, file: FileReport) -> FileReport:
        """An ignored finding that decides the verdict stays; only the exit code drops it."""
        kept = (
            f for f in file.findings if f.code not in self.ignored or f.effect is not Verdict.LOADS
        )
        return replace(file, findings=tuple(kept)) if self.ignored else file

    def exit(self, files: Iterable[FileReport]) -> typer.Exit:
        findings = (finding for file in files for finding in file.findings)
        return typer.Exit(exits.code_for(findings, self.ignored))


def program() -> tuple[str, ...]:
    """The words that started this run."""
    started = sys.argv[0]
    is_module = os.path.basename(started) == "__main__.py"
    executable = sys.executable if is_module else started
    name = os.path.basename(executable)
    is_on_path = os.path.abspath(shutil.which(name) or os.devnull) == os.path.abspath(executable)
    return (name if is_on_path else executable, *(("-m", "ckptdoctor") if is_module else ()))


def size_in_bytes(text: str) -> int:
    try:
        return parse_size(text)
    except (ValueError, OverflowError) as error:
        raise UsageError(str(error)) from None


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def _run(
    python: Annotated[
        str | None,
        _option("--python", "PY", "An interpreter or environment folder. Default: the active one."),
    ] = None,
    target: Annotated[
        list[str] | None,
        _option(
            "--target",
            "SPEC",
            "A declared environment: torch==1.4.0,python==3.6, or a requirements file. Repeats.",
        ),
    ] = None,
    loader: Annotated[
        str | None,
        _option("--loader", "NAME", "Such as torch.load or lightning. Default: by the file."),
    ] = None,
    map_location: Annotated[
        str | None, _option("--map-location", "DEV", "The call's map_location.")
    ] = None,
    weights_only: Annotated[
        bool | None,
        typer.Option(
            "--weights-only/--no-weights-only",
            help="The call's weights_only. Default: the release's own.",
            show_default=False,
        ),
    ] = None,
    safe_global: Annotated[
        list[str] | None,
        _option("--safe-global", "NAME", "A name that the program allows under weights_only."),
    ] = None,
    code_path: Annotated[
        list[str] | None,
        _option("--path", "DIR", "Where your own code is. Default: here. Only --verify runs it."),
    ] = None,
    script: Annotated[
        str | None, _option("--script", "FILE", "The file that is __main__. Only --verify runs it.")
    ] = None,
    memory: Annotated[
        str | None, _option("--memory", "SIZE", "The loading machine's memory, such as 16GB.")
    ] = None,
    no_rehearsal: Annotated[
        bool, typer.Option("--no-rehearsal", help="Don't ask the target's libraries to build.")
    ] = False,
    offline: OfflineFlag = False,
    index_url: IndexUrlFlag = None,
    as_json: JsonFlag = False,
) -> Run:
    stored = settings.load()
    options = Options(
        python,
        tuple(target or ()) or (() if python else stored.targets),
        loader,
        map_location,
        weights_only,
        tuple(safe_global or ()),
        tuple(code_path or ()),
        script,
        None if memory is None else size_in_bytes(memory),
        rehearsal=not no_rehearsal,
        index=IndexSettings(index_url or stored.index_url, offline or stored.offline),
    )
    return Run(options, Invocation(program(), options), as_json, stored.ignore)


def judging(function: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the shared flags. Its first parameter receives them as a Run."""
    shared = inspect.signature(_run).parameters
    own = list(inspect.signature(function).parameters.values())[1:]

    @functools.wraps(function)
    def command(**given: Any) -> None:
        function(_run(**{name: given.pop(name) for name in shared}), **given)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    return command
