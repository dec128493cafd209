"""Gives a library's folder, or an index of shards, the values of its files.

Most of these files have reports of their own. The folder's waits for those, so none is read twice.
"""

import os
import posixpath
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ckptdoctor.diagnosis import examination, tasks
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.formats import shard_sets
from ckptdoctor.model import progress
from ckptdoctor.model.facts import Facts, Format
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.model.values import Unread, Values


def _members(facts: Facts, folder: str = "") -> Iterator[str]:
    for part in facts.parts if isinstance(facts.record, LibraryRecord) else ():
        member = posixpath.join(folder, part.member or "")
        if part.facts.format == Format.FOLDER:
            yield from _members(part.facts, member)
        elif not isinstance(part.facts.record, LibraryRecord):
            yield member


def _files_of(report: FileReport) -> dict[str, str]:
    """By member, the path of each file."""
    path, facts = report.path, report.facts
    if facts is None or not isinstance(facts.record, LibraryRecord):
        return {}
    folder = path if facts.format == Format.FOLDER else os.path.dirname(path)
    members = shard_sets.listed_in(path) if shard_sets.is_list_index(path) else _members(facts)
    paths = {member: os.path.abspath(os.path.join(folder, member)) for member in members}
    return {member: path for member, path in paths.items() if os.path.isfile(path)}


def _values_in(report: FileReport) -> Values:
    return report.values or Values(unread=(Unread(None, report.findings[0].message),))


def completed(
    paths: Sequence[str], reports: Iterable[FileReport], judge: Judge
) -> Iterator[FileReport]:
    """The reports on these paths, in the same order."""
    to_come = Counter(map(os.path.abspath, paths))
    known: dict[str, Values] = {}
    waiting: deque[tuple[FileReport, dict[str, str]]] = deque()
    progress.expect(len(paths))
    for path, latest in zip(map(os.path.abspath, paths), reports, strict=True):
        progress.finish_file()
        to_come[path] -= 1
        known[path] = _values_in(latest)
        waiting.append((latest, _files_of(latest)))
        while waiting and not any(to_come[file] for file in waiting[0][1].values()):
            report, files = waiting.popleft()
            for file in files.values():
                if file not in known:
                    known[file] = _values_in(tasks.examine_one(file, judge, Depth(values=True)))
            if files and report.values:
                parts = tuple((member, known[file]) for member, file in files.items())
                report = replace(report, values=replace(report.values, parts=parts))
                report = examination.judge_again(report, judge)
            yield report
