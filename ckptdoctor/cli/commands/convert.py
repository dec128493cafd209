from typing import Annotated, Any

import typer

from ckptdoctor.cli import writing
from ckptdoctor.cli.flags import Run, judging
from ckptdoctor.model.errors import UsageError

ALIASES = ("downgrade",)
Several = list[str] | None


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} Repeats.", show_default=False)


def _pairs(flag: str, given: Several) -> tuple[tuple[str, str], ...]:
    for text in given or ():
        if "=" not in text[1:]:
            raise UsageError(f"{flag} takes OLD=NEW, and not {text!r}")
    return tuple((text.partition("=")[0], text.partition("=")[2]) for text in given or ())


@judging
def command(
    run: Run,
    paths: writing.Paths,
    output: writing.Output = None,
    out_dir: writing.OutDir = None,
    in_place: writing.InPlace = False,
    plain: Annotated[
        bool, typer.Option("--plain", help="Turn objects into tensors and plain containers.")
    ] = False,
    state_dict: Annotated[
        bool, typer.Option("--state-dict", help="Turn pickled models into their weights.")
    ] = False,
    select: Annotated[Several, _option("KEY", "Keep only this key path or glob.")] = None,
    drop: Annotated[Several, _option("KEY", "Leave out this key path or glob.")] = None,
    strip_prefix: Annotated[Several, _option("PREFIX", "Take this off the keys.")] = None,
    rename_key: Annotated[
        Several, _option("OLD=NEW", "Rename a key, or dotted steps of keys.")
    ] = None,
    rename: Annotated[Several, _option("OLD=NEW", "A module or class that has moved.")] = None,
    cast: Annotated[Several, _option("FROM=TO", "Change a dtype, if no value changes.")] = None,
    wanted_format: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="NAME", help="safetensors, torch, or torch's zip or legacy."
        ),
    ] = None,
    salvage: writing.Salvage = False,
    drop_extras: writing.DropExtras = False,
    no_backup: writing.NoBackup = False,
    force: writing.Force = False,
    dry_run: writing.DryRun = False,
    verify: writing.Verify = False,
) -> None:
    """Make files load in an environment, with every value the same. Also named downgrade."""
    from ckptdoctor.conversion.changes import Requests
    from ckptdoctor.conversion.outcome import WriteOptions
    from ckptdoctor.operations.routing import Destination

    requests = Requests(
        plain,
        state_dict,
        salvage,
        tuple(select or ()),
        tuple(drop or ()),
        tuple(strip_prefix or ()),
        _pairs("--rename-key", rename_key),
        _pairs("--rename", rename),
        _pairs("--cast", cast),
        wanted_format,
    )
    write_options = WriteOptions(False, not no_backup, force, dry_run, verify, drop_extras)
    writing.carry_out(run, paths, Destination(output, out_dir, in_place), requests, write_options)
