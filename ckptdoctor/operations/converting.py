"""Makes files load: `convert` for a target, `repair` for damage alone."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ckptdoctor.conversion.changes import Pairs, Requests
from ckptdoctor.conversion.job import CONVERTED, COPIED, Job, Manner, Outcome
from ckptdoctor.conversion.publishing import Progress
from ckptdoctor.diagnosis import inputs
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.model.call import TORCH_SUFFIXES
from ckptdoctor.model.errors import UsageError
from ckptdoctor.operations.arguments import Judging, PathLike, Paths, options_of, several
from ckptdoctor.remote import urls

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Outcome", "convert", "repair"]
FLAT_SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Destination:
    output: str | None = None
    out_dir: str | None = None
    in_place: bool = False

    def __post_init__(self) -> None:
        if (self.output is not None) + (self.out_dir is not None) + self.in_place != 1:
            raise UsageError("say where the result goes: one of -o FILE, --out-dir DIR, --in-place")

    def of(self, found: inputs.Input, wanted_format: str | None) -> str:
        if self.output is not None:
            return self.output
        stem, suffix = os.path.splitext(found.relative)
        if wanted_format and (suffix == FLAT_SUFFIX) != (wanted_format == "safetensors"):
            if self.in_place:
                raise UsageError("--format changes the file's suffix, so it needs -o or --out-dir")
            suffix = FLAT_SUFFIX if wanted_format == "safetensors" else ".pt"
        return found.path if self.out_dir is None else os.path.join(self.out_dir, stem + suffix)


def _place(path: str) -> str:
    """Equal for two names of one directory entry."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.normcase(os.path.join(os.path.realpath(folder), name))


class _Route(NamedTuple):
    path: str
    output: str
    is_part: bool  # of an earlier folder, whose output has a copy of it


def _inputs(paths: Iterable[str], out_dir: str | None) -> list[inputs.Input]:
    paths = list(paths)
    if url := next(filter(urls.is_url, paths), None):
        raise UsageError(f"only local files are converted; download {urls.shown(url)} first")
    found = list({_place(each.path): each for each in inputs.expand(paths)}.values())
    if out_dir is None:
        return found
    inside = os.path.join(
        os.path.normcase(os.path.realpath(out_dir)), ""
    )  # an earlier run's outputs
    return [each for each in found if not _place(each.path).startswith(inside)] or found


def _routes(paths: Iterable[str], destination: Destination, requests: Requests) -> list[_Route]:
    found = _inputs(paths, destination.out_dir)
    sources = {_place(each.path) for each in found} | {os.path.realpath(e.path) for e in found}
    taken: dict[str, str] = {}
    routes: list[_Route] = []
    folder = None
    for each in found:
        path = os.path.normpath(each.path) if os.path.isdir(each.path) else each.path
        output = destination.of(each._replace(path=path), requests.format)
        whole = (
            folder
            if folder and _place(path).startswith(os.path.join(_place(folder.path), ""))
            else None
        )
        if whole and destination.output is not None:
            output = os.path.join(whole.output, os.path.relpath(path, whole.path))
        if (other := taken.setdefault(_place(output), path)) != path:
            raise UsageError(f"{other} and {path} would both be written to {output}")
        if not destination.in_place and _place(output) in sources:
            raise UsageError(f"{output} is an input; --in-place replaces a file and keeps a backup")
        if os.path.isdir(output) and not os.path.isdir(path):
            raise UsageError(f"{output} is a folder; --out-dir writes into one")
        routes.append(_Route(path, output, whole is not None))
        folder = whole or (routes[-1] if os.path.isdir(path) else None)
    return routes


def each_outcome(
    paths: Iterable[str],
    destination: Destination,
    judge: Judge,
    requests: Requests,
    manner: Manner,
    progress: Progress | None = None,
) -> Iterator[Outcome]:
    if manner.verify and not any(target.environment.installation for target in judge.targets):
        raise UsageError("--verify needs a real interpreter; name one with --python")
    suffix = os.path.splitext(destination.output or "")[1]
    if requests.format == "safetensors" and suffix in TORCH_SUFFIXES:
        raise UsageError(f"a safetensors file named {suffix} would go to the wrong loader")
    if suffix == FLAT_SUFFIX and not manner.repair_only:
        requests = replace(requests, format=requests.format or "safetensors")
    is_folder_new = False
    for path, output, is_part in _routes(paths, destination, requests):
        own = replace(manner, force=True) if is_part and is_folder_new else manner
        outcome = Job(path, output, judge, requests, own, progress).run()
        is_folder_new = is_folder_new if is_part else outcome.status in (CONVERTED, COPIED)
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
    **judging: "Unpack[Judging]",
) -> list[Outcome]:
    """Converts files so that they load. A file that can't be made to has the status `refused`."""
    keys = several(select), several(drop), several(strip_prefix), _items(rename_key)
    requests = Requests(plain, state_dict, salvage, *keys, _items(rename), _items(cast), format)
    manner, judge = Manner(False, backup, force, dry_run, verify), Judge(options_of(judging))
    return list(
        each_outcome(
            several(paths), _destination(output, out_dir, in_place), judge, requests, manner
        )
    )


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
    **judging: "Unpack[Judging]",
) -> list[Outcome]:
    """Takes off wrappers and mends archives, with no change of version."""
    manner, judge = Manner(True, backup, force, dry_run, verify), Judge(options_of(judging))
    destination = _destination(output, out_dir, in_place)
    return list(each_outcome(several(paths), destination, judge, Requests(salvage=salvage), manner))
