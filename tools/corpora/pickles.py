"""The files of joblib, scikit-learn, pandas, dill, numpy and the like: tests/recorded/pickles."""

import functools
import io
import os
import tarfile
from pathlib import Path

import corpus
from environments import last_line
from recorded.grading import grade

from corpora.report import Result

STORE = corpus.ARCHIVE
INSIDE = STORE.with_name("inside.py")


def pack(folder, store):
    """Without times or owners. Files of one name lie together, as they compress well so."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz", preset=3) as archive:
        for path in sorted(files, key=lambda path: (path.name, path)):
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))
    store.write_bytes(packed.getvalue())


def record(interpreters, scratch, arguments):
    """An installation loads only the samples that are there by its turn."""
    variables = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if arguments.store.exists():
        corpus.unpack(scratch, arguments.store)
    for python in interpreters:
        reader = last_line(python, INSIDE, scratch, env=variables)
        pack(scratch, arguments.store)
        print(f"{reader}: {len(corpus.outcomes(scratch, reader)['loads']):,} loads", flush=True)


class Recording:
    def __init__(self, store, scratch, pattern):
        corpus.unpack(scratch, store)
        self.folder, self.pattern = scratch, pattern
        self.readers = sorted(os.listdir(scratch))
        self.facts_of = functools.cache(corpus.facts_of)

    def readers_in(self, python):
        return [last_line(python, INSIDE)]

    def verdicts(self, reader, python):
        compared = corpus.compare(self.folder, reader, python, self.facts_of)
        for case, outcome, verdict, findings in compared:
            if self.pattern.search(case):
                library = Path(case).name.partition("-")[0]
                detail = f"{outcome}; we say {verdict} {[finding.code for finding in findings]}"
                yield Result(reader, library, case, grade(outcome, verdict), detail)
