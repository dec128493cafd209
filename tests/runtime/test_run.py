import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

RUN = [sys.executable, "-m", "ckptdoctor", "run"]
IS_GUARDED = "import sys; print('ckptdoctor.auto' in sys.modules)"
posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX signals or `env`")


def run(*words):
    return subprocess.run([*RUN, *words], capture_output=True, text=True, timeout=60)


def test_arguments_input_exit_code_children_and_sitecustomize_are_kept(program):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("mark = 'theirs'")
    done = program(
        f"""
        import subprocess, sys, sitecustomize
        print(sys.argv[1:], input(), sitecustomize.mark, flush=True)
        subprocess.call([sys.executable, "-c", {IS_GUARDED!r}])
        sys.exit(42)
        """,
        "--fix",
        "--",
        "a b",
        run=[],
        input="typed",
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(["site", os.environ.get("PYTHONPATH", "site")])},
    )
    assert done.stdout.splitlines() == ["['--fix', '--', 'a b'] typed theirs", "True"]
    assert (done.returncode, done.stderr) == (42, "")


@posix
def test_a_signal_reaches_the_command_and_its_death_is_passed_on():
    source = """if True:
        import signal, time
        signal.signal(signal.SIGUSR1, lambda *_: print("requeue", flush=True))
        print("ready", flush=True)
        time.sleep(60)
    """
    with subprocess.Popen([*RUN, "--", sys.executable, "-c", source], stdout=-1, text=True) as job:
        assert job.stdout.readline() == "ready\n"
        job.send_signal(signal.SIGUSR1)
        assert job.stdout.readline() == "requeue\n"
        job.terminate()
    assert job.returncode == -signal.SIGTERM


def test_patterns_and_variables_in_the_arguments_are_not_expanded(program):
    Path("a.pt").touch()
    words = ["*.pt", "?.pt", "%PATH%", "$PATH", "~"]
    done = program("import sys; print(sys.argv[1:])", *words, run=[])
    assert done.stdout.strip() == str(words)


def test_a_kill_ends_the_command_too():
    source = "import time; print('ready', flush=True); time.sleep(100); print('survived')"
    with subprocess.Popen([*RUN, "--", sys.executable, "-c", source], stdout=-1, text=True) as job:
        assert job.stdout.readline() == "ready\n"
        job.kill()
        assert job.stdout.read() == ""


def test_a_filter_can_silence_the_guard_under_run(program):
    source = """
        import torch, warnings
        model = torch.nn.Linear(1, 1)
        model.load_state_dict({"heard": model.bias}, strict=False)
        warnings.filterwarnings("ignore", "load_state_dict")
        model.load_state_dict({"silenced": model.bias}, strict=False)
    """
    said = program(source, run=[]).stderr
    assert "heard" in said and "silenced" not in said


@pytest.mark.parametrize(
    "start",
    [
        [sys.executable, "-uI"],
        pytest.param(["env", "-u", "PYTHONPATH", sys.executable], marks=posix),
    ],
)
def test_it_says_when_it_could_not_attach(start):
    done = run("--", *start, "-c", IS_GUARDED)
    assert (done.returncode, done.stdout) == (0, "False\n")
    assert done.stderr.count("could not attach") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "no-such-program"], "no such program"),
        (["--target", "torch==what", "--", sys.executable], "what"),
    ],
)
def test_wrong_usage_is_said_before_anything_runs(words, message):
    done = run(*words)
    assert done.returncode == 2
    assert message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="torchrun needs libuv on Windows and macOS")
def test_ranks_under_torchrun_are_guarded():
    Path("train.py").write_text(IS_GUARDED)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = run("--", *launcher, *local, "train.py")
    assert (done.returncode, done.stdout.count("True")) == (0, 2), done.stderr


@pytest.fixture
def feature_cache(monkeypatch):
    import numpy

    Path("feats.py").write_text("class Feat:\n  def __init__(self, label): self.label = label")
    monkeypatch.syspath_prepend(os.getcwd())
    feats = __import__("feats")
    torch.save([feats.Feat(numpy.int64(n)) for n in range(100)], "cached_train")
    del sys.modules["feats"]
    return "import torch\nprint(sum(feat.label for feat in torch.load('cached_train')))"


def test_story_a_feature_cache_from_a_newer_torch(program, old_python, feature_cache):
    original = Path("cached_train").read_bytes()
    fixed = program(feature_cache, python=old_python, run=["--fix"])
    assert (fixed.stdout, Path("cached_train").read_bytes()) == ("4950\n", original), fixed.stderr

    failed = program(feature_cache, python=old_python, run=[])
    assert "\nRuntimeError: " in failed.stderr
    assert "torch.load failed on cached_train\n  error[archive-too-new]" in failed.stderr
    assert "numpy._core" in failed.stderr
    helps = [line.partition("help: ")[2] for line in failed.stderr.splitlines()]
    command = next(line for line in helps if " convert " in line)
    subprocess.run(command, shell=True, check=True, capture_output=True)
    assert program(feature_cache, python=old_python).stdout == "4950\n"


def test_the_functions_work_where_the_package_cant_be_installed(program, old_python, feature_cache):
    done = program(
        """
        import ckptdoctor, torch
        try:
            ckptdoctor.require("cached_train")
        except ckptdoctor.CheckpointError as error:
            print("archive-too-new" in str(error))
        print(len(ckptdoctor.cached("cached_train", list, weights_only=False)))
        ckptdoctor.save({"w": torch.ones(2)}, "a.pt")
        print(ckptdoctor.load("a.pt"))
        ckptdoctor.save_shards(iter(torch.arange(300)), "set", memory="200kB")
        print(sum(ckptdoctor.load_shards("set", weights_only=False)))
        print(ckptdoctor.check_picklable([lambda: 0])[0].path, hasattr(ckptdoctor, "inspect"))
        """,
        python=old_python,
        run=[],
    )
    expected = ["True", "100", "{'w': tensor([1., 1.])}", "tensor(44850)", "obj[0] False"]
    assert done.stdout.splitlines() == expected, done.stderr
