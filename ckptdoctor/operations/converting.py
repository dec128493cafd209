"""Makes files load: `convert` for a target, `repair` for damage alone."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from ckptdoctor.conversion.approval import Approval
from ckptdoctor.conversion.changes import Pairs, Requests
from ckptdoctor.conversion.indexes import FLAT
from ckptdoctor.conversion.job import Job
from ckptdoctor.conversion.outcome import REFUSED, Outcome, WriteOptions
from ckptdoctor.conversion.publishing import Progress
from ckptdoctor.conversion.watching import identity
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.model import tree
from ckptdoctor.model.call import TORCH_SUFFIXES
from ckptdoctor.model.errors import UsageError
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.operations import routing
from ckptdoctor.operations.arguments import Judging, PathLike, Paths, options_of, several
from ckptdoctor.operations.routing import Destination

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Outcome", "convert", "repair"]


class Conversion:
    """A conversion whose outcomes are taken one by one. Wrong usage shows before any write."""

    def __init__(
        self,
        paths: Iterable[str],
        destination: Destination,
        judge: Judge,
        requests: Requests,
        write_options: WriteOptions,
    ) -> None:
        if write_options.verify and not any(
            target.environment.installation for target in judge.targets
        ):
            raise UsageError("--verify needs a real interpreter; name one with --python")
        suffix = os.path.splitext(destination.output or "")[1]
        if requests.format == "safetensors" and suffix in TORCH_SUFFIXES:
            raise UsageError(f"a safetensors file named {suffix} would go to the wrong loader")
        if suffix == FLAT and not write_options.repair_only:
            requests = replace(requests, format=requests.format or "safetensors")
        named = [tree.without_end_separator(p) if os.path.isdir(p) else p for p in paths]
        found = routing.find_recovered(named, write_options.dry_run)
        routing.settle_loose_folders(found, destination)
        self.passed_over = found.not_judged
        if output := destination.output or destination.out_dir:
            self.passed_over += routing.left_behind(found, named, output)
        self.routes, self.inputs = routing.routes_for(found, named, destination, requests.format)
        subjects = [route.subject for route in self.routes]
        if requests != Requests() and subjects and not any(s.holds_tensors for s in subjects):
            raise UsageError(
                f"{subjects[0].path} holds no tensors or pickled values that can be edited, "
                "so the flags that edit those don't apply to it"
            )
        self.approval = Approval(judge, requests, write_options)

    def _note_files_beside(self, outcome: Outcome, output: str) -> None:
        """Those that went along with a file are outputs too, and were not left behind."""
        record = outcome.report.facts and outcome.report.facts.record
        names = record.files_beside() if isinstance(record, LibraryRecord) else ()
        if names:
            folder, new_folder = os.path.dirname(outcome.path), os.path.dirname(output)
            self.inputs.update(identity(os.path.join(new_folder, name)) for name in names)
            taken = {os.path.normpath(os.path.join(folder, name)) for name in names}
            left = [each for each in self.passed_over if os.path.normpath(each.path) not in taken]
            self.passed_over = left

    def outcomes(self, progress: Progress | None = None) -> Iterator[Outcome]:
        for subject, output in self.routes:
            for outcome in Job(subject, output, self.approval, self.inputs, progress).run():
                if output and outcome.output and outcome.status != REFUSED:
                    # Where case is ignored, a later output may be this one by another name.
                    self.inputs.add(identity(outcome.output))
                    self._note_files_beside(outcome, outcome.output)
                yield outcome


def _destination(output: PathLike | None, out_dir: PathLike | None, in_place: bool) -> Destination:
    file, folder = (None if path is None else os.fspath(path) for path in (output, out_dir))
    return Destination(file, folder, in_place)


def _items(mapping: Mapping[str, str] | None) -> Pairs:
    return tuple((mapping or {}).items())


def convert(
    paths: Paths,
    output: PathLike | None = None,
    *,
    out_dir: PathLike | None = None,
    in_place: bool = False,
    plain: bool = False,
    state_dict: bool = False,
    salvage: bool = False,
    select: Iterable[str] = (),
    drop: Iterable[str] = (),
    strip_prefix: Iterable[str] = (),
    rename_key: Mapping[str, str] | None = None,
    rename: Mapping[str, str] | None = None,
    cast: Mapping[str, str] | None = None,
    format: str | None = None,
    backup: bool = True,
    force: bool = False,
    dry_run: bool = False,
    verify: bool = False,
    drop_extras: bool = False,
    **judging: "Unpack[Judging]",
) -> list[Outcome]:
    """Converts files so that they load. A file that can't be made to has the status `refused`."""
    keys = several(select), several(drop), several(strip_prefix), _items(rename_key)
    requests = Requests(plain, state_dict, salvage, *keys, _items(rename), _items(cast), format)
    write_options = WriteOptions(False, backup, force, dry_run, verify, drop_extras)
    destination, judge = _destination(output, out_dir, in_place), Judge(options_of(judging))
    return list(Conversion(several(paths), destination, judge, requests, write_options).outcomes())


def repair(
    paths: Paths,
    output: PathLike | None = None,
    *,
    out_dir: PathLike | None = None,
    in_place: bool = False,
    salvage: bool = False,
    backup: bool = True,
    force: bool = False,
    dry_run: bool = False,
    verify: bool = False,
    drop_extras: bool = False,
    **judging: "Unpack[Judging]",
) -> list[Outcome]:
    """Takes off wrappers and mends archives, with no change of version."""
    requests = Requests(salvage=salvage)
    write_options = WriteOptions(True, backup, force, dry_run, verify, drop_extras)
    destination, judge = _destination(output, out_dir, in_place), Judge(options_of(judging))
    return list(Conversion(several(paths), destination, judge, requests, write_options).outcomes())
