import errno
import io
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import pytest
import torch

import ckptdoctor
from ckptdoctor.formats import detect
from ckptdoctor.model.source import File
from ckptdoctor.runtime import saving

linux = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's limits and links, which Windows lacks"
)
formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


class Exhausting:
    def __reduce__(self):
        raise MemoryError


@formats
@pytest.mark.parametrize("name", ["model.pt", "cached_train", "a.b.c", "modèle.pt"])
def test_a_guarded_save_writes_the_same_bytes(name, zipped):
    value = {"w": torch.arange(5)}
    torch.save(value, name, _use_new_zipfile_serialization=zipped)
    plain = Path(name).read_bytes()
    with ckptdoctor.guard():
        torch.save(value, Path(name), _use_new_zipfile_serialization=zipped)
    assert (Path(name).read_bytes(), os.listdir()) == (plain, [name])


@pytest.mark.parametrize("module", [torch, ckptdoctor], ids=["guarded", "by name"])
def test_a_failed_save_leaves_the_previous_file(guarded, module):
    torch.save("previous", "a.pt")
    with pytest.raises(MemoryError, match=r"(?s)a\.pt was not saved.*unchanged.*save_shards"):
        module.save([1, Exhausting()], "a.pt")
    assert (torch.load("a.pt"), os.listdir()) == ("previous", ["a.pt"])


def test_a_failed_save_into_an_open_file_says_that_it_was_emptied(guarded):
    with open("a.pt", "wb") as stream, pytest.raises(MemoryError, match=r"a\.pt.*emptied it"):
        torch.save(Exhausting(), stream)


@pytest.mark.parametrize(
    "path",
    [
        "é/a.pt",
        "n" * 100 + "é.pt",
        "hard.pt",
        pytest.param("link.pt", marks=linux),
        pytest.param("n" * 255, marks=linux),
    ],
    ids=["folder", "name", "hard link", "link", "longest"],
)
@pytest.mark.parametrize("folder", ["plain", "é"])
def test_a_failed_save_leaves_the_previous_file_wherever_it_is(guarded, monkeypatch, folder, path):
    Path(folder, "é").mkdir(parents=True)
    monkeypatch.chdir(folder)
    Path("é/real.pt").touch()
    if path in ("hard.pt", "link.pt"):
        (os.link if path == "hard.pt" else os.symlink)("é/real.pt", path)
    torch.save("previous", path)
    with pytest.raises(MemoryError, match="unchanged"):
        torch.save(Exhausting(), path)
    assert torch.load(path) == "previous"
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize("module", [torch, ckptdoctor], ids=["guarded", "by name"])
@pytest.mark.parametrize("path", ["a.pt", "é.pt", "../é/a.pt"])
def test_torch_never_gets_a_path_that_is_not_ascii(monkeypatch, module, path):
    """With such a path, torch 2.6 loses a part of every tensor above 2 GiB."""
    given, writer = [], torch.serialization._open_zipfile_writer
    monkeypatch.setattr(
        torch.serialization, "_open_zipfile_writer", lambda f: given.append(f) or writer(f)
    )
    os.mkdir("é")
    monkeypatch.chdir("é")
    with ckptdoctor.guard():
        module.save([1], path)
    (f,) = given
    assert isinstance(f, io.BufferedIOBase) or f.isascii()
    assert torch.load(path) == [1]


def test_without_room_for_a_draft_only_a_save_that_fits_goes_in_place(guarded, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    torch.save("previous" * 100, "a.pt")
    monkeypatch.setattr(os, "mkdir", full)
    monkeypatch.setattr(saving.disk_space, "free", lambda _: 0)
    with pytest.raises(OSError, match=r"No space left on device: 'a\.pt'"):
        torch.save("too long" * 100_000, "a.pt")
    assert torch.load("a.pt") == "previous" * 100
    with pytest.warns(ckptdoctor.CheckpointWarning, match="in place"):
        torch.save("next", "a.pt")
    assert torch.load("a.pt") == "next"


@linux
def test_story_a_disk_that_holds_only_one_copy():
    Path("small").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=1m small small"
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        pytest.skip("needs the right to mount a small disk in a namespace of its own")
    Path("train.py").write_text(
        "import os, torch, ckptdoctor.auto\n"
        "os.chdir('small')\n"
        "for kilobytes in (300, 900, 800, 2000):\n"
        "    try:\n"
        "        torch.save(torch.ones(kilobytes * 250), 'a.pt')\n"
        "    except RuntimeError:\n"
        "        print('refused')\n"
        "    print(len(torch.load('a.pt')) // 250, *os.listdir())\n"
    )
    command = [*private, f'{mount} && exec "$0" train.py', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True)
    expected = ["300 a.pt", "900 a.pt", "800 a.pt", "refused", "800 a.pt"]
    assert done.stdout.splitlines() == expected, done.stderr
    assert "the disk has no room for both" in done.stderr


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_file_system_that_lacks_a_call_takes_the_save(guarded, monkeypatch, recwarn, call):
    def lacking(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, call, lacking)
    for value in ("new", "newer"):
        torch.save(value, "a.pt")
        assert (torch.load("a.pt"), os.listdir()) == (value, ["a.pt"])


@linux
def test_a_target_also_holds_for_a_save_by_descriptor():
    with ckptdoctor.guard(target="torch==1.4.0"), tempfile.TemporaryFile(dir=".") as file:
        torch.save([1], f"/dev/fd/{file.fileno()}")
        data = file.read()
    Path("a.pt").write_bytes(data)
    assert ckptdoctor.inspect("a.pt", target="torch==1.4.0").verdict == "loads"


def test_a_file_that_cant_be_renamed_over_is_written_in_place(guarded, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    torch.save("previous", "a.pt")
    monkeypatch.setattr(os, "replace", busy)
    with pytest.warns(ckptdoctor.CheckpointWarning, match="in place"):
        torch.save("next", "a.pt")
    assert torch.load("a.pt") == "next"


def test_a_missing_folder_gets_torchs_own_error(guarded, native_errors):
    with pytest.raises(RuntimeError, match="Parent directory nowhere does not exist"):
        torch.save(1, "nowhere/a.pt")


@linux
def test_links_devices_and_open_handles_behave_as_without_the_guard(guarded):
    os.symlink("real.pt", "latest.pt")
    torch.save(1, "latest.pt")
    assert os.path.islink("latest.pt") and torch.load("real.pt") == 1
    torch.save(1, os.devnull)
    assert Path(os.devnull).is_char_device()
    with tempfile.NamedTemporaryFile(dir=".") as held:
        torch.save(2, held.name)
        assert torch.load(held) == 2


@linux
def test_story_a_save_that_runs_out_of_memory_or_is_killed(program):
    done = program(
        """
        import os, re, resource, torch
        class Example:
            def __init__(self, n):
                self.tokens = ["w%d" % (30 * n + k) for k in range(30)]
        class Fatal:
            def __reduce__(self):
                os.kill(os.getpid(), 9)
        torch.save("previous", "train.pt")
        train = [Example(n) for n in range(30000)]
        size = int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read()).group(1))
        resource.setrlimit(resource.RLIMIT_AS, (size * 1024 + (15 << 20), -1))
        try:
            torch.save(train, "train.pt")
        except MemoryError as error:
            print(error, flush=True)
        torch.save(Fatal(), "train.pt")
        """,
        run=[],
    )
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert "train.py:14: CheckpointWarning: saving train.pt takes about" in done.stderr
    assert "train.pt was not saved, and the previous file is unchanged" in done.stdout
    assert torch.load("train.pt") == "previous"
    assert list(Path().rglob("*.pt")) == [Path("train.pt")]


def test_a_fault_in_the_estimate_doesnt_stop_the_save(guarded, monkeypatch, capsys):
    monkeypatch.setattr(saving.CostEstimate, "add", None)
    torch.save([1], "a.pt")
    assert torch.load("a.pt") == [1]
    assert "could not estimate" in capsys.readouterr().err


@formats
def test_the_writers_versions_are_recorded_and_change_no_value(zipped):
    ckptdoctor.save({"w": torch.ones(3)}, "a.pt", _use_new_zipfile_serialization=zipped)
    loaded = torch.load("a.pt", weights_only=True, mmap=zipped)
    assert list(loaded) == ["w"] and loaded["w"].tolist() == [1, 1, 1]
    with File.open("a.pt") as source:
        facts = detect.read(source).facts
    assert (facts.damage, facts.trailing_bytes) == ((), 0)
    assert dict(facts.versions).items() >= {
        ("python", platform.python_version()),
        ("torch", str(torch.__version__)),
        ("numpy", numpy.__version__),
    }


def test_save_takes_an_open_file():
    stream = io.BytesIO()
    ckptdoctor.save([1, 2], stream)
    assert torch.load(io.BytesIO(stream.getvalue())) == [1, 2]


def test_with_a_target_the_file_loads_there(program, old_python):
    target = "torch==1.4.0,python==3.6,numpy==1.19.5"
    value = {"w": torch.arange(3), "label": numpy.int64(7)}
    ckptdoctor.save(value, "a.pt", target=target)
    with ckptdoctor.guard(target=target), open("b.pt", "wb") as stream:
        torch.save(value, stream)
    source = "import torch\nfor name in 'ab': print(torch.load(name + '.pt'))"
    done = program(source, python=old_python)
    assert done.stdout.splitlines() == ["{'w': tensor([0, 1, 2]), 'label': 7}"] * 2, done.stderr


def test_what_the_target_cant_hold_replaces_nothing():
    torch.save("previous", "a.pt")
    value = torch.zeros(2, dtype=torch.float8_e4m3fn)
    with pytest.raises(ckptdoctor.CheckpointError, match="can't be made to load in torch"):
        ckptdoctor.save(value, "a.pt", target="torch==1.4.0")
    assert (torch.load("a.pt"), os.listdir()) == ("previous", ["a.pt"])


def test_a_script_whose_save_is_refused_keeps_its_work(no_tool):
    with ckptdoctor.guard(target="torch==1.4.0"), pytest.raises(ckptdoctor.CheckpointError):
        torch.save("work", "a.pt")
    assert (os.listdir(), torch.load("a.pt.unconverted")) == (["a.pt.unconverted"], "work")
