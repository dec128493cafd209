"""Runs one program with and without the guard, and compares all that can be seen of it."""

import functools
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

RUN = [sys.executable, "-m", "ckptdoctor", "run", "--"]
PROGRAM = str(Path(__file__).with_name("habits.py"))
HABITS, SYSTEMS = (runpy.run_path(PROGRAM)[name] for name in ("HABITS", "SYSTEMS"))
REASONS = {
    "posix": "Windows lacks POSIX links, modes, pipes or long names",
    "linux": "Windows and macOS lack what this uses of Linux",
    "native": "Wine corrupts the heap when torch's C++ code raises, also without the guard",
}
posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signals and no sh")


@functools.cache
def report(*command):
    variables = os.environ | {"LC_ALL": "C.UTF-8"}
    done = subprocess.run([*command, PROGRAM], capture_output=True, timeout=600, env=variables)
    assert done.returncode == 0, done.stderr
    assert b"ckptdoctor: could not" not in done.stderr
    return json.loads(done.stdout)


def compare(name, python):
    system = HABITS[name][0]
    if not SYSTEMS[system]:
        pytest.skip(REASONS[system])
    plain = report(python)[name]
    assert not str(plain["result"]).startswith("raised"), "the habit must work without the guard"
    assert report(*RUN, python)[name] == plain


@pytest.mark.parametrize("name", HABITS)
def test_results_and_files(name):
    compare(name, sys.executable)


@pytest.mark.parametrize("name", HABITS)
def test_results_and_files_on_an_old_torch(name, old_python):
    compare(name, old_python)


def both(*command, **options):
    """The exit code and the output, plain and then guarded."""
    seen = []
    for prefix in ([], RUN):
        done = subprocess.run([*prefix, *command], capture_output=True, timeout=120, **options)
        seen.append((done.returncode, done.stdout, done.stderr))
    return seen


SELF_PORTRAIT = """
import locale, os, signal, sys, warnings
main = sys.modules["__main__"]
print(sys.argv, sys.path, sys.flags, warnings.filters, sorted(vars(main)))
print(__name__, getattr(main, "__file__", None), __package__, os.getcwd())
print(os.environ.get("LC_CTYPE"), locale.getpreferredencoding(), sys.getfilesystemencoding())
print([os.open(os.devnull, os.O_RDONLY) for _ in range(4)], os.umask(0))
print([str(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)])
"""


@pytest.mark.parametrize(
    "start",
    [
        ["sub/job.py"],
        ["-m", "sub.job"],
        ["-c", SELF_PORTRAIT],
        ["-"],
        ["-W", "error", "sub/job.py"],
    ],
    ids=["script", "module", "text", "stdin", "-W error"],
)
def test_what_a_program_sees_of_itself(start):
    Path("sub").mkdir()
    Path("sub/job.py").write_text(SELF_PORTRAIT)
    Path("a.pt").touch()
    arguments = ["*.pt", "?.pt", "~", "%PATH%", "$PATH", "", "a b", 'a"b', "a\\", "--", "--help"]
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("LC_", "LANG"))}
    plain, guarded = both(
        sys.executable, *start, *arguments, input=SELF_PORTRAIT.encode(), env=variables
    )
    assert plain[0] == 0 and b"'*.pt', '?.pt', '~', '%PATH%'" in plain[1]
    assert guarded == plain


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(255)",
        "raise SystemExit('text')",
        "raise SystemExit(-1)",
        "1 / 0",
        "import os; os._exit(-1073741819)",  # on Windows, the code of an access violation
        pytest.param("raise KeyboardInterrupt", marks=posix),
        pytest.param("import os; os.kill(os.getpid(), 15)", marks=posix),
        pytest.param("import os; os.wait()", marks=posix),
    ],
)
def test_how_a_program_ends(source):
    plain, guarded = both(sys.executable, "-c", source)
    assert plain[0] != 0
    assert guarded == plain


@posix
@pytest.mark.parametrize("preparation", ["trap '' CHLD HUP INT", "exec <&-", "exec 2>&-"])
def test_what_a_program_inherits(preparation):
    source = "import signal, sys; print(sys.stdin is None, *map(signal.getsignal, (1, 2)))"
    shell = ["bash", "-c", f'{preparation}; exec "$@"', "bash"]
    plain, guarded = (
        subprocess.run([*shell, *prefix, sys.executable, "-c", source], capture_output=True)
        for prefix in ([], RUN)
    )
    assert (guarded.returncode, guarded.stdout, guarded.stderr) == (0, plain.stdout, b"")


def test_a_whole_job_under_w_error():
    Path("job.py").write_text(
        "import atexit, torch\n"
        "model = torch.nn.Linear(1, 1)\n"
        "for _ in range(2):\n"
        "    torch.save(model, 'a.pt')\n"
        "    model = torch.load('a.pt', weights_only=False)\n"
        "    print(model.load_state_dict({'other': model.bias}, strict=False))\n"
        "atexit.register(lambda: print(torch.load('last.pt')))\n"
        "atexit.register(torch.save, 'at exit', 'last.pt')\n"
    )
    plain, guarded = both(sys.executable, "-W", "error", "-X", "dev", "-bb", "job.py")
    assert plain[0] == 0 and b"at exit" in plain[1]
    assert guarded[:2] == plain[:2]
    assert guarded[2].count(b"job.py:6: CheckpointWarning: load_state_dict(strict=False)") == 1
    assert b"could not" not in guarded[2] and b"ResourceWarning" not in guarded[2]
