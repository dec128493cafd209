from typing import Annotated

import typer

from ckptdoctor.cli import signals, writing
from ckptdoctor.cli.flags import JsonFlag, size_in_bytes
from ckptdoctor.report.terminal import Terminal
from ckptdoctor.runtime import wording


def command(
    path: Annotated[str, typer.Argument(metavar="FILE", help="A saved list or state_dict.")],
    memory: Annotated[
        str, typer.Option(metavar="SIZE", help="What loading one shard may take.")
    ] = "2GB",
    out_dir: Annotated[
        str | None,
        typer.Option("-o", "--out-dir", metavar="DIR", help="Default: FILE.shards."),
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="NAME", help="Split the value under this top-level key.")
    ] = None,
    drop_extras: writing.DropExtras = False,
    force: writing.Force = False,
    dry_run: writing.DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Split a list or a state_dict that is too large to load, without loading it."""
    from ckptdoctor.operations.sharding import shard

    signals.exit_cleanly()
    budget = size_in_bytes(memory)
    split = shard(path, budget, out_dir, key, force, dry_run, drop_extras)
    if as_json:
        from ckptdoctor.report.as_json import emit

        shards = [each._asdict() for each in split.shards]
        emit(
            path=path,
            dry_run=dry_run,
            kind=split.kind,
            index=split.index,
            shards=shards,
            left_out=split.left_out,
            skipped=not split.is_written,
        )
        return

    out = Terminal()
    items = sum(each.items for each in split.shards)
    peak = max((each.peak for each in split.shards), default=0)
    held = wording.count(items, "item" if split.kind == "list" else "key")
    verb = ("would go" if dry_run else "went") if split.is_written else "already went"
    out.line((path, "bold"), f": {held} {verb} into {wording.count(len(split.shards), 'shard')}")
    reader = "ckptdoctor.load_shards" if split.kind == "list" else "the Hugging Face index"
    out.rows(
        [
            ("index", split.index),
            ("read by", f"{reader}, or one shard at a time"),
            ("memory", f"up to {wording.size(peak)} for one shard"),
        ]
    )
    out.rows(("left out", name) for name in split.left_out)
    if peak > budget:
        out.line(("warning", "bold yellow"), f": one item alone takes more than {memory}")
