"""Whatever happens during a write, the source stays and no half-made output gets its name."""

import collections
import errno
import json
import os
import pickle
import shutil
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from kit import NEW, OLD, assert_same_tensors, convert

import ckptdoctor
from ckptdoctor.formats import zip_writer
from ckptdoctor.knowledge.collector import handmade
from ckptdoctor.model import assembly
from ckptdoctor.runtime import atomic

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX links, modes or limits")
# Kills the process at the Nth step that touches the disk.
KILLED_AT = """
import os, sys
from ckptdoctor.cli.main import main
from ckptdoctor.model import assembly
assembly.GATHERED, steps = 1000, [int(sys.argv.pop(1))]
def step():
    steps[0] -= 1
    if steps[0] == 0:
        os._exit(137)
def before(function):
    return lambda *a, **k: (step(), function(*a, **k))[1]
os.fsync, os.link, os.replace = map(before, (os.fsync, os.link, os.replace))
chunks = assembly.Joined.chunks
assembly.Joined.chunks = lambda self: (step() or chunk for chunk in chunks(self))
main()
"""


def listing():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def in_place(path="weights.pt", **options):
    return ckptdoctor.convert(path, in_place=True, target=OLD, **options)[0]


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_an_error_at_every_write(weights, monkeypatch, error):
    before, left = listing(), [0]

    def failing(function):
        def wrapper(*arguments):
            left[0] -= 1
            if left[0] == 0:
                raise error
            return function(*arguments)

        return wrapper

    class Faulty(atomic.Pending):
        def __enter__(self):
            super().__enter__()
            stream = type(
                "Stream", (), {"__getattr__": lambda _, n, s=self.stream: getattr(s, n)}
            )()
            stream.write, self.stream = failing(self.stream.write), stream
            return self

    monkeypatch.setattr(assembly, "GATHERED", 1)
    monkeypatch.setattr(atomic, "Pending", Faulty)
    monkeypatch.setattr(os, "replace", failing(os.replace))
    for step in range(1, 100):
        left[0] = step
        try:
            outcome = in_place(backup=False)
        except KeyboardInterrupt:
            outcome = None
        if outcome and outcome.status == "converted":
            break
        assert listing() == before
        assert outcome is None or "No space left" in outcome.reason
    assert 8 < step < 99


def test_a_kill_at_every_step_and_the_run_after_it(weights):
    original, step = Path("weights.pt").read_bytes(), 0
    while Path("weights.pt").read_bytes() == original:
        step += 1
        command = [sys.executable, "-c", KILLED_AT, str(step), "convert", "weights.pt"]
        done = subprocess.run([*command, "--target", OLD, "--in-place"], capture_output=True)
        assert done.returncode in (0, 137), done.stderr
        assert_same_tensors(torch.load("weights.pt"), weights)
    assert step > 5
    assert [path.read_bytes() for path in Path().glob("*.bak")] == [original]


@posix
def test_a_file_size_limit(cli, weights):
    import resource

    before = listing()
    done = cli(
        *("convert", "weights.pt", "--target", OLD, "-o", "out.pt"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.returncode == 1 and "File too large" in done.stdout and listing() == before


def test_free_space_is_checked_first_and_a_dry_run_writes_nothing(weights, monkeypatch):
    before, planned = listing(), convert("weights.pt", target=OLD, dry_run=True)
    assert listing() == before and "legacy" in planned.changes[0].what
    assert convert("weights.pt", target=OLD).size == planned.size == os.path.getsize("out.pt")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: collections.namedtuple("U", "free")(10))
    assert "10 bytes is free" in convert("weights.pt", "other.pt", target=OLD).reason


@posix
def test_in_place_keeps_the_mode_and_leaves_a_link_s_target(weights):
    os.chmod("weights.pt", 0o640)
    os.symlink("weights.pt", "link.pt")
    original = Path("weights.pt").read_bytes()
    assert in_place("link.pt").backup == "link.pt.bak"
    assert Path("weights.pt").read_bytes() == original and not Path("link.pt").is_symlink()
    assert stat.S_IMODE(os.stat("link.pt").st_mode) == 0o640
    assert in_place("link.pt").status == "skipped"
    shutil.copy("weights.pt", "ab" * 32)
    assert "named after its hash" in in_place("ab" * 32).reason


def test_a_batch_goes_on_keeps_paths_and_can_be_run_again(weights):
    Path("runs/a").mkdir(parents=True)
    shutil.copy("weights.pt", "runs/a/last.pt")
    Path("runs/empty.pt").touch()
    torch.save([1], "runs/fine.pt", _use_new_zipfile_serialization=False)

    def statuses(**options):
        outcomes = ckptdoctor.convert("runs", out_dir="runs/out", target=OLD, **options)
        return {Path(outcome.path).name: outcome.status for outcome in outcomes}

    assert statuses() == {"empty.pt": "refused", "fine.pt": "copied", "last.pt": "converted"}
    assert statuses() == {"empty.pt": "refused", "fine.pt": "skipped", "last.pt": "skipped"}
    Path("runs/out/a/last.pt").write_text("mine")
    assert statuses()["last.pt"] == "refused"
    assert statuses(force=True)["last.pt"] == "converted"
    assert sorted(path.name for path in Path("runs/out").rglob("*.pt")) == ["fine.pt", "last.pt"]


def test_a_healthy_file_of_another_library_is_copied():
    model = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}
    Path("tokenizer.json").write_text(json.dumps({"version": "1.0", "model": model}))
    (done,) = ckptdoctor.convert("tokenizer.json", out_dir="out", target="tokenizers==0.19.1")
    assert done.status == "copied"
    assert Path(done.output).read_bytes() == Path("tokenizer.json").read_bytes()


def test_outputs_that_collide_are_refused_before_any_write(weights):
    Path("b").mkdir()
    shutil.copy("weights.pt", "b")
    with pytest.raises(ckptdoctor.CkptDoctorError, match="both be written"):
        ckptdoctor.convert(["weights.pt", "b/weights.pt"], out_dir="out", target=OLD)
    with pytest.raises(ckptdoctor.CkptDoctorError, match="is an input"):
        convert("weights.pt", "./weights.pt", force=True)
    assert not Path("out").exists()


def test_a_second_value_in_the_file_is_not_dropped():
    Path("two.pkl").write_bytes(pickle.dumps(1, 5) + pickle.dumps(2, 5))
    assert "would be lost" in convert("two.pkl", "out.pkl", target=OLD).reason
    Path("one.pkl").write_bytes(pickle.dumps(1, 5) + b"\n")
    assert convert("one.pkl", "out.pkl", target=OLD).status == "converted"


def test_member_names_lead_no_write_elsewhere(weights):
    with zipfile.ZipFile("weights.pt", "a") as archive:
        archive.writestr("../escaped", b"x")
    Path("inner").mkdir()
    ckptdoctor.repair("weights.pt", out_dir="inner/out", target=NEW)
    assert sorted(map(str, Path().rglob("*"))) == list(
        map(os.path.normpath, ["inner", "inner/out", "inner/out/weights.pt", "weights.pt"])
    )


@pytest.mark.parametrize("wide", [zip_writer.WIDE, 300])
def test_zips_are_aligned_repeatable_and_right_with_zip64_fields(weights, monkeypatch, wide):
    monkeypatch.setattr(zip_writer, "WIDE", wide)
    torch.save(weights, "four.pt", pickle_protocol=4)
    convert("four.pt", "a.pt"), convert("four.pt", "b.pt")
    assert Path("a.pt").read_bytes() == Path("b.pt").read_bytes()
    assert zipfile.ZipFile("a.pt").testzip() is None
    loaded = torch.load("a.pt", mmap=True)
    assert_same_tensors(loaded, weights)
    assert all(tensor.data_ptr() % 64 == 0 for tensor in loaded.values())


def test_verify_refuses_a_dangerous_import_in_a_nested_file():
    inner = handmade.Checkpoint(True).write(handmade.name("os.getcwd"))
    payload = handmade.call("_codecs.encode", "", "latin1").code.replace(
        handmade.code(""), pickle.dumps(inner.decode("latin-1"), 2)[2:-1], 1
    )
    outer = handmade.call("torch.storage._load_from_bytes", handmade.Raw(payload))
    Path("x.pkl").write_bytes(handmade.dumps(outer))
    (done,) = ckptdoctor.convert("x.pkl", "y.pkl", python=sys.executable, verify=True)
    assert "dangerous" in done.reason and not Path("y.pkl").exists()


def test_verify_really_loads(weights):
    Path("fragile.py").write_text("class Net:\n  def __setstate__(self, state): 1 / 0")
    Path("x.pkl").write_bytes(b"\x80\x02cfragile\nNet\n)\x81}K\x01K\x01sb.")
    (done,) = ckptdoctor.convert("x.pkl", "y.pkl", python=sys.executable, verify=True)
    assert "ZeroDivisionError" in done.reason and not Path("y.pkl").exists()
    (done,) = ckptdoctor.convert("weights.pt", "y.pt", python=sys.executable, verify=True)
    assert done.status == "copied"
