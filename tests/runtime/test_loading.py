import concurrent.futures
import gzip
import io
import os
import pickle
import sys
import warnings
from pathlib import Path

import pytest
import torch

import ckptdoctor
from ckptdoctor import CheckpointError, CheckpointWarning
from ckptdoctor.runtime import doctor, examining

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Detected pickle")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"a" * 64)


class Own:
    def __setstate__(self, state):
        raise LookupError("the program's own fault")


def save_unloadable(value, path="a.pt"):
    """Under `weights_only`, protocol 4 fails, and a conversion cures it."""
    torch.save(value, path, pickle_protocol=4)


def save_stale_model(path="a.pt"):
    model = torch.nn.GELU()
    del model.approximate  # as torch 1.11 saved it
    torch.save({"model": model}, path)


def test_healthy_weights_cost_no_question(guarded, questions):
    torch.save({"w": torch.ones(2)}, "a.pt")
    with open("a.pt", "rb") as stream:
        for f in ("a.pt", Path("a.pt"), stream, io.BytesIO(Path("a.pt").read_bytes())):
            assert torch.load(f)["w"].tolist() == [1, 1]
    assert pickle.loads(pickle.dumps(torch.ones(1))).item() == 1
    assert questions == []


def test_errors_that_need_no_explanation_are_left_alone(guarded, questions):
    with pytest.raises(FileNotFoundError) as missing:
        torch.load("absent.pt")
    stream = io.BytesIO()
    torch.save(1, stream, _use_new_zipfile_serialization=False)
    with pytest.raises(EOFError) as end:
        torch.load(stream)
    assert "ckptdoctor" not in f"{missing.value}{end.value}"
    assert questions == []


def test_a_failure_keeps_its_type_and_gains_name_cause_and_cure(guarded, door):
    door.undo()
    Path("typer.py").write_text("raise SystemExit('the tool imported a file of the program')")
    save_unloadable([1], "-odd name.pt")
    expected = r"(?s)failed on -odd name\.pt\n  error\[weights-only\].*help: .* convert "
    with open("-odd name.pt", "rb") as f, pytest.raises(pickle.UnpicklingError, match=expected):
        torch.load(f)


def test_a_stream_is_judged_by_what_it_yields_and_names_no_temporary_file():
    Path("a\x9b.gz").write_bytes(gzip.compress(POINTER))
    with gzip.open("a\x9b.gz") as stream, pytest.raises(pickle.UnpicklingError) as caught:
        ckptdoctor.load(stream)
    ours = str(caught.value).partition("ckptdoctor: ")[2]
    assert "a\\x9b.gz\n  error[lfs-pointer]" in ours
    assert "ckptdoctor-" not in ours


def test_a_fault_of_the_program_is_not_blamed_on_the_file():
    own = Own()
    own.value = 1
    torch.save(own, "a.pt")
    with pytest.raises(LookupError, match=r"(?s)own fault.*failed on a\.pt"):
        ckptdoctor.load("a.pt", weights_only=False)


def test_without_the_tool_loads_go_as_they_would(guarded, no_tool):
    torch.save(torch.nn.Linear(1, 1), "model.pt")
    assert torch.load("model.pt", weights_only=False).in_features == 1
    with pytest.raises(pickle.UnpicklingError, match=r"model\.pt, which was not examined"):
        torch.load("model.pt")
    with pytest.warns(CheckpointWarning, match="can't tell"):
        ckptdoctor.require("model.pt")


@pytest.mark.parametrize(
    "part", ["loading.holds_model", "state_dict_sources.remember", "doctor.ask"]
)
def test_a_fault_in_the_guard_breaks_no_load(guarded, monkeypatch, capsys, part):
    torch.save({"model": torch.nn.Linear(1, 1)}, "a.pt")
    monkeypatch.setattr(f"ckptdoctor.runtime.{part}", None)
    assert torch.load("a.pt", weights_only=False)["model"].in_features == 1
    assert "ckptdoctor: could not" in capsys.readouterr().err


def test_a_whole_model_that_wont_work_warns_or_is_fixed():
    save_stale_model()
    with pytest.warns(CheckpointWarning, match=r"(?s)a\.pt loaded, but.*approximate"):
        ckptdoctor.load("a.pt", weights_only=False)
    with pytest.warns(CheckpointWarning, match="converted copy"):
        model = ckptdoctor.load("a.pt", weights_only=False, fix=True)["model"]
    assert model(torch.zeros(1)).item() == 0


def test_torchscript_is_checked_once_and_beforehand(guarded, questions):
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), "a.pt")
    for _ in range(2):
        assert torch.jit.load("a.pt")(torch.ones(1)).item() == 1
    assert questions == ["inspect"]


@pytest.mark.parametrize("trial", ["pass", "import os; os.abort()"])
@pytest.mark.parametrize(
    "load",
    [
        lambda: torch.jit.load("a.pt"),
        lambda: torch.load("a.pt", weights_only=False),
        lambda: torch.load(io.BytesIO(Path("a.pt").read_bytes()), weights_only=False),
        lambda: ckptdoctor.load("a.pt", weights_only=False),
    ],
)
@pytest.mark.filterwarnings("ignore:'torch.load' received")
def test_torchscript_is_refused_only_if_it_really_crashes(guarded, monkeypatch, trial, load):
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), "a.pt")
    finding = {"code": "some-code", "severity": "error", "message": "the cause"}
    answer = doctor.ToolReport({"verdict": "fails", "findings": [finding]})
    monkeypatch.setattr(doctor, "ask", lambda *_: answer)
    monkeypatch.setattr(examining, "_TRIAL", trial)
    if trial == "pass":
        assert load()(torch.ones(1)).item() == 1
    else:
        with pytest.raises(RuntimeError, match=r"(?s)crash the process on .*the cause") as caught:
            load()
        assert "failed on" not in str(caught.value)


@pytest.mark.filterwarnings("ignore::ckptdoctor.CheckpointWarning")
def test_fix_converts_once_for_eight_and_again_when_the_original_changes(questions):
    save_unloadable([1])
    original = Path("a.pt").read_bytes()
    with ckptdoctor.guard(fix=True), concurrent.futures.ThreadPoolExecutor(8) as ranks:
        assert list(ranks.map(torch.load, ["a.pt"] * 8)) == [[1]] * 8
        assert questions.count("convert") == 1
        assert (os.listdir(), Path("a.pt").read_bytes()) == (["a.pt"], original)
        times = os.stat("a.pt")
        save_unloadable([2])
        os.utime("a.pt", ns=(times.st_atime_ns, times.st_mtime_ns))
        assert torch.load("a.pt") == [2]
    assert len(list(Path(os.environ["CKPTDOCTOR_CACHE"]).rglob("a.pt"))) == 1


def test_fix_makes_a_legacy_file_mappable():
    torch.save([torch.ones(2)], "a.pt", _use_new_zipfile_serialization=False)
    with pytest.warns(CheckpointWarning, match="converted copy"):
        assert ckptdoctor.load("a.pt", mmap=True, fix=True)[0].tolist() == [1, 1]


def test_only_a_filter_that_names_the_guards_warning_raises_it(guarded, capsys):
    save_stale_model()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "model" in torch.load("a.pt", weights_only=False)
        assert "CheckpointWarning: a.pt loaded, but" in capsys.readouterr().err
        with pytest.raises(CheckpointWarning):
            ckptdoctor.load("a.pt", weights_only=False)
        warnings.simplefilter("error", CheckpointWarning)
        with pytest.raises(CheckpointWarning):
            torch.load("a.pt", weights_only=False)


def test_fix_never_turns_weights_only_off():
    torch.save(Own(), "a.pt")
    with pytest.raises(pickle.UnpicklingError, match="fix=True did not help"):
        ckptdoctor.load("a.pt", fix=True)


def test_fix_never_skips_the_later_values_of_an_open_file():
    stream = io.BytesIO()
    for value in (1, 2):
        torch.save(value, stream, pickle_protocol=4, _use_new_zipfile_serialization=False)
    stream.seek(0)
    with pytest.raises(pickle.UnpicklingError, match="more than this one value"):
        ckptdoctor.load(stream, fix=True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX modes")
def test_fix_loads_nothing_from_a_cache_that_others_can_write():
    save_unloadable([1])
    shared = Path(os.environ["CKPTDOCTOR_CACHE"], "fixed")
    shared.mkdir()
    shared.chmod(0o777)
    with pytest.raises(pickle.UnpicklingError, match="others can write"):
        ckptdoctor.load("a.pt", fix=True)


def test_require_judges_the_call():
    save_unloadable([1])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ckptdoctor.require("a.pt", weights_only=False)
        ckptdoctor.require("a.pt", fix=True)
    with pytest.raises(CheckpointError, match=r"a\.pt won't load here\n  error\[weights-only\]"):
        ckptdoctor.require("a.pt")
    with pytest.raises(FileNotFoundError):
        ckptdoctor.require("absent.pt")
    assert os.listdir() == ["a.pt"]


def test_require_only_warns_when_it_cant_tell():
    Path("a.pkl").write_bytes(b"\x80\x02\x82\x01.")  # a name that only `copyreg` knows
    with pytest.warns(CheckpointWarning, match=r"can't tell whether a\.pkl loads\n"):
        ckptdoctor.require("a.pkl")
