"""A failed load is diagnosed when its error is read, and is the same diagnosis then."""

import argparse
import contextlib
import copy
import gc
import gzip
import io
import logging
import os
import pickle
import re
import sys
import traceback
import weakref
from pathlib import Path

import pytest
import torch

from ckptdoctor.runtime import doctor, failed_load
from ckptdoctor.runtime.late_text import annotate_later

pytestmark = [pytest.mark.usefixtures("guarded"), pytest.mark.filterwarnings("ignore:Detected")]
EXPLAINED = r"(?s)failed on \S*a\.pt\n  error\[weights-only\].*help: .* convert \S*a\.pt"
LARGE = failed_load.MOST_KEPT_OF_FILE


def save(path="a.pt", size=1):
    torch.save([torch.zeros(size)], path, pickle_protocol=4)


def failure(f="a.pt", **arguments):
    with pytest.raises(Exception) as caught:
        torch.load(f, **arguments)
    return caught.value


def logged(error):
    stream = io.StringIO()
    logger = logging.Logger("own")
    logger.addHandler(logging.StreamHandler(stream))
    logger.exception("no luck", exc_info=error)
    return stream.getvalue()


def printed(error):
    print(error, file=(stream := io.StringIO()))
    return stream.getvalue()


def searched_and_kept(error):
    message = str(error)
    return "".join([message]) if "Weights only" in message else ""


def chained(error):
    outer = OSError("can't load")
    outer.__cause__ = error
    return "".join(traceback.format_exception(outer))


READERS = {
    "str": lambda error: "".join([str(error)]),
    "f-string": lambda error: f"{error}",
    "argument": lambda error: f"{error.args[0]}",
    "with context": lambda error: "while resuming: " + error.args[0],
    "repr": lambda error: repr(error).replace("\\n", "\n"),
    "pickle": lambda error: pickle.loads(pickle.dumps(error)).args[0],
    "deepcopy": lambda error: copy.deepcopy(error).args[0],
    "pattern": lambda error: re.search(r"(?s)Weights only.*", str(error)).group(),
    "other pattern": lambda error: re.search(r"(?s)failed on.*", str(error)).group(),
    **{each.__name__: each for each in (logged, printed, searched_and_kept, chained)},
}


def test_every_way_to_read_an_error_gives_cause_and_command(questions):
    save()
    for name, read in READERS.items():
        questions.clear()
        error = failure()
        assert (type(error), questions) == (pickle.UnpicklingError, [])
        assert re.search(EXPLAINED, read(error)), name
        asked = len(questions)
        assert re.search(EXPLAINED, str(error)) and len(questions) == asked


SEARCHES = """
import re

def stored(error):
    message = str(error)
    if "absent" in "other text" or "own" in message:
        return re.search(r"wo\\w+", message).group() == "words"

def lowered(error):
    message = str(error).lower()
    return "more" in message

def direct(error):
    return str(error).startswith("own") and any(w in str(error) for w in ["words"])

def misses(error):
    return "cause" in str(error).lower() and "absent" not in str(error)

def formatted(error):
    return "Cause" in "{}".format(error)

def shown_elsewhere(error):
    message = str(error)
    return "own" in message and (lambda: message.endswith("Cause"))()

for function in (stored, lowered, direct, misses, formatted, shown_elsewhere):
    error, asked = RuntimeError("own words and More"), []
    annotate_later(error, lambda: asked.append(1) or "the Cause")
    if function(error):
        found.append(len(asked))
"""


def test_a_search_that_the_errors_own_text_answers_costs_no_diagnosis():
    found = []
    exec(SEARCHES, {"annotate_later": annotate_later, "found": found})
    assert found == [0, 0, 0, 1, 1, 1]


def test_searches_are_recognised_on_an_old_python(program, old_python):
    start = "from ckptdoctor.runtime.late_text import annotate_later\nfound = []"
    done = program(f"{start}{SEARCHES}print(found)", python=old_python, run=[])
    assert done.stdout == "[0, 0, 0, 1, 1, 1]\n", done.stderr


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("own words"),
        RuntimeError("own", "words"),
        EOFError(),
        KeyError("own words"),
        ModuleNotFoundError("own words", name="feats"),
        OSError(22, "own words", "a.pt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "own words"),
    ],
    ids=repr,
)
def test_each_kind_of_error_keeps_its_attributes_and_is_shown_and_pickled_with_the_cause(error):
    names = ("name", "msg", "errno", "strerror", "filename", "reason")
    before = [getattr(error, name, None) for name in names]
    annotate_later(error, lambda: "the cause\n  help: the cure")
    assert [getattr(error, name, None) for name in names] == before
    sent = pickle.dumps(error)
    assert b"ckptdoctor.runtime" not in sent
    assert type(pickle.loads(sent)) is type(error) and b"ckptdoctor: the cause" in sent
    assert "ckptdoctor: the cause" in "".join(traceback.format_exception_only(error))


def test_a_diagnosis_that_fails_or_reads_its_own_error_is_harmless():
    broken, circular = RuntimeError("own words"), RuntimeError("own words")
    annotate_later(broken, lambda: 1 / 0)
    annotate_later(circular, lambda: f"it says {circular}")
    assert str(broken).startswith("own words\n\nckptdoctor: could not explain this error: Zero")
    assert str(circular) == "own words\n\nckptdoctor: it says own words"


def test_a_caught_error_keeps_nothing_alive():
    save()
    stream = io.BytesIO(Path("a.pt").read_bytes())
    alive = weakref.ref(stream)
    gc.disable()
    try:
        with contextlib.suppress(pickle.UnpicklingError):
            torch.load(stream)
        del stream
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("size", [1, LARGE])
def test_the_same_file_is_described_from_another_folder_and_after_it_is_closed(size):
    save(size=size)
    with open("a.pt", "rb") as stream:
        errors = [failure(), failure(stream)]
    path = os.path.abspath("a.pt")
    os.mkdir("other")
    os.chdir("other")
    Path("a.pt").touch()
    for error in errors:
        assert f"failed on {path}\n  error[weights-only]" in str(error)
        assert f" convert {path} " in str(error)


@pytest.mark.parametrize("change", [os.unlink, lambda path: Path(path).write_bytes(b"PK\3\4")])
def test_a_file_that_has_changed_is_not_described_as_it_is_now(change):
    save("small.pt")
    save("large.pt", LARGE)
    small, large = failure("small.pt"), failure("large.pt")
    change("small.pt")
    change("large.pt")
    assert re.search(r"(?s)error\[weights-only\].*changed or removed since", str(small))
    assert os.path.abspath("small.pt") not in str(small)
    assert str(large).endswith("has been changed or removed since the load began")
    assert "error[" not in str(large)


def test_a_file_that_changes_during_its_diagnosis_is_not_described(monkeypatch):
    save(size=LARGE)
    error, ask = failure(), doctor.ask
    monkeypatch.setattr(doctor, "ask", lambda *call: Path("a.pt").write_text("a") and ask(*call))
    assert "a.pt, which was not examined: the file has been changed" in str(error)


@pytest.mark.parametrize("is_long", [False, True])
def test_a_closed_stream_is_still_explained(questions, monkeypatch, is_long):
    save()
    content = Path("a.pt").read_bytes()
    monkeypatch.setattr(failed_load, "MOST_KEPT_OF_STREAM", len(content) - is_long)
    Path("a.gz").write_bytes(gzip.compress(content))
    with gzip.open("a.gz") as stream:
        error = failure(stream)
    assert bool(questions) == is_long
    assert "failed on a.gz\n  error[weights-only]" in str(error)


def test_the_call_is_judged_with_the_safe_globals_that_it_had():
    torch.save([argparse.Namespace(), Path("x")], "a.pt")
    with torch.serialization.safe_globals([argparse.Namespace]):
        error = failure()
    cause = next(line for line in str(error).splitlines() if "error[weights-only]" in line)
    assert "Path" in cause and "Namespace" not in cause


def test_a_file_that_fsspec_opened_gets_its_command():
    fsspec = pytest.importorskip("fsspec")
    save()
    with fsspec.open("a.pt") as stream:
        error = failure(stream)
    assert re.search(EXPLAINED, str(error))


def test_keys_that_dont_fit_are_explained_late_and_name_no_other_file(questions):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.save({"module.weight": model.weight}, "a.pt")
    errors = []
    for _ in range(2):
        with pytest.raises(RuntimeError) as caught:
            model.load_state_dict(torch.load("a.pt"))
        errors.append(caught.value)
    assert questions == []
    assert f"convert {os.path.abspath('a.pt')} " in str(errors[0])
    torch.save({}, "a.pt")
    assert "convert FILE --strip-prefix module." in str(errors[1])


ENDINGS = """
import atexit, multiprocessing, sys, threading, torch

def keep(name):
    try:
        torch.load(name)
    except Exception as error:
        return error

class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 1
    def __getitem__(self, index):
        return torch.load(self.name)

class Last:
    def __del__(self):
        print(self.error, file=self.stream)

if __name__ == "__main__":
    for method in sys.argv[1:]:
        files = Files()
        files.name = method + ".pt"
        try:
            list(torch.utils.data.DataLoader(files, num_workers=1, multiprocessing_context=method))
        except Exception as error:
            print(error, file=sys.stderr)
    with multiprocessing.get_context(method).Pool(1) as pool:
        print(pool.apply(keep, ["pool.pt"]), file=sys.stderr)
    thread = threading.Thread(target=torch.load, args=["thread.pt"])
    thread.start()
    thread.join()
    atexit.register(print, keep("exit.pt"), file=sys.stderr)
    last = Last()
    last.error, last.stream = keep("last.pt"), sys.stdout
    raise OSError("no weights") from keep("cause.pt")
"""


def test_workers_threads_and_the_end_of_a_program_show_the_diagnosis(program):
    methods = ["spawn", "fork"] if sys.platform == "linux" else ["spawn"]
    names = [*methods, "pool", "thread", "exit", "cause"]
    for name in [*names, "last"]:
        save(f"{name}.pt")
    done = program(ENDINGS, *methods, run=[])
    for name in names:
        assert f"failed on {name}.pt\n  error[weights-only]" in done.stderr, done.stderr
        assert f" convert {os.path.abspath(name)}.pt " in done.stderr
    assert "not examined, because Python is shutting down" in done.stdout
    assert done.returncode == 1 and "could not" not in done.stderr


GRAPHS = """
import pydoc, subprocess, numpy, torch
from torch_geometric.data import Data
from torch_geometric.io import fs

subprocess.run = lambda *_, **__: print("diagnosed")
for n in range(3):
    torch.save(Data(y=numpy.ones(n)), f"{n}.pt")
    print(len(fs.torch_load(f"{n}.pt").y))
    # With these allowed, torch's message changes, and the library's pattern finds nothing in it.
    names = torch.serialization.get_unsafe_globals_in_checkpoint(f"{n}.pt")
    torch.serialization.add_safe_globals([pydoc.locate(name) for name in names])
"""


def test_torch_geometric_tries_again_without_a_diagnosis(program, new_stack):
    done = program(GRAPHS, python=new_stack.python, run=[])
    assert done.stdout.split() == ["0", "1", "2"], done.stderr
    assert "your case. Please use" in done.stderr and "your case.\n" in done.stderr
