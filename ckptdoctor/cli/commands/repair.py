from ckptdoctor.cli import writing
from ckptdoctor.cli.flags import Run, judging


@judging
def command(
    run: Run,
    paths: writing.Paths,
    output: writing.Output = None,
    out_dir: writing.OutDir = None,
    in_place: writing.InPlace = False,
    salvage: writing.Salvage = False,
    drop_extras: writing.DropExtras = False,
    no_backup: writing.NoBackup = False,
    force: writing.Force = False,
    dry_run: writing.DryRun = False,
    verify: writing.Verify = False,
) -> None:
    """Take off wrappers and mend archives, with no change of version."""
    from ckptdoctor.conversion.changes import Requests
    from ckptdoctor.conversion.outcome import WriteOptions
    from ckptdoctor.operations.routing import Destination

    write_options = WriteOptions(True, not no_backup, force, dry_run, verify, drop_extras)
    destination = Destination(output, out_dir, in_place)
    writing.carry_out(run, paths, destination, Requests(salvage=salvage), write_options)
