"""The commands in the guard's messages are short, and work when they are pasted later."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch

import ckptdoctor
from ckptdoctor.runtime import quoting

ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"
WORDS = [
    r"C:\runs\a.pt", "my runs", "torch>=2", "a,b", "it's", "$HOME", "%PATH%", "100%", "a&b|c",
    "(x)", "a^b", "`a`", "a!b", "*.pt", "-a.b", "@a", "#a", "a;b", "é ü", "\u201ca\u2019",
]  # fmt: skip
CLUTTERED = """
    import fractions, sys, tempfile, torch
    folders = [tempfile.TemporaryDirectory() for _ in range(20)]
    sys.path += [folder.name for folder in folders]
    torch.serialization.add_safe_globals([fractions.Fraction])
"""


def command_in(message):
    helps = [line.partition("help: ")[2] for line in message.splitlines()]
    return next(line for line in helps if " convert " in line)


def paste(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no bash")
def test_bash_reads_every_word_back():
    words = [*WORDS, "", 'a"b', "a\\", "a\nb\x1b", "\udcff"]
    line = quoting.command_line([sys.executable, "-c", ECHO, *words])
    assert line.isprintable()
    assert json.loads(subprocess.check_output(["bash", "-c", line])) == words


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows' cmd")
@pytest.mark.parametrize("words", [WORDS, ["", "a b\\", 'a"b', 'a" & b']], ids=["usual", "odd"])
def test_cmd_reads_every_word_back(words):
    Path("echo it.py").write_text(ECHO)
    line = quoting.command_line([sys.executable, "echo it.py", *words], shell=quoting.CMD)
    assert json.loads(subprocess.check_output(line, shell=True)) == words


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell 7, on Windows or elsewhere")
def test_powershell_reads_every_word_back():
    words = [*WORDS, "a\u200b$b"]
    line = quoting.command_line([sys.executable, "-c", ECHO, *words], shell=quoting.POWERSHELL)
    Path("line.ps1").write_text(line, encoding="utf-8")
    assert json.loads(subprocess.check_output(["pwsh", "-NoProfile", "-File", "line.ps1"])) == words


@pytest.mark.parametrize(
    ("words", "for_powershell", "for_cmd"),
    [
        (["x", r"C:\a.pt", "--in-place"], r"x C:\a.pt --in-place", r"x C:\a.pt --in-place"),
        ([r"C:\My Env\x.exe", "a,b"], r'& "C:\My Env\x.exe" "a,b"', r'"C:\My Env\x.exe" "a,b"'),
        (["x", "-a.b", ""], 'x "-a.b" ""', 'x "-a.b" ""'),
        (["x", "$it's %a%"], "x '$it''s %a%'", 'x ^"$it\'s ^"^%^"a^"^%'),
        (["x", "a\u200b$"], 'x "a$([char]0x200b)`$"', r'x ^"a\u200b$^"'),
    ],
)
def test_the_forms_for_windows(words, for_powershell, for_cmd):
    assert quoting.command_line(words, shell=quoting.POWERSHELL) == for_powershell
    assert quoting.command_line(words, shell=quoting.CMD) == for_cmd


def test_the_shell_is_known_by_its_variables(monkeypatch):
    monkeypatch.delenv("PROMPT", raising=False)
    monkeypatch.delenv("MSYSTEM", raising=False)
    assert quoting.current_shell("nt") == quoting.POWERSHELL
    monkeypatch.setenv("PROMPT", "$P$G")
    assert quoting.current_shell("nt") == quoting.CMD
    monkeypatch.setenv("MSYSTEM", "MINGW64")
    assert quoting.current_shell("nt") == quoting.POSIX


@pytest.mark.parametrize(
    ("value", "statement"),
    [
        ({"mean": numpy.float32(1)}, "torch.load('a.pt')"),
        ({"mean": numpy.float32(1)}, "import ckptdoctor; ckptdoctor.require('a.pt')"),
        (
            {"module.weight": torch.ones(1, 1)},
            "torch.nn.Linear(1, 1, bias=False).load_state_dict(torch.load('a.pt'))",
        ),
    ],
    ids=["load", "require", "load_state_dict"],
)
def test_a_command_names_nothing_that_its_file_doesnt_need(program, value, statement):
    torch.save(value, "a.pt")
    command = command_in(program(f"{CLUTTERED}    {statement}", run=[]).stderr)
    assert not {"--path", "--script", "--safe-global"} & set(command.split())
    os.unlink("train.py")
    paste(command)


def test_a_command_keeps_the_code_that_its_file_needs(program):
    Path("lib").mkdir()
    Path("lib/feats.py").write_text("class Feat: pass")
    source = """
    import numpy
    sys.path.append("lib")
    import feats
    class Own: pass
    torch.serialization.add_safe_globals([feats.Feat, Own])
    torch.save([feats.Feat(), Own()], "a.pt", pickle_protocol=4)
    torch.load("a.pt")
    """
    command = command_in(program(CLUTTERED + source, run=[]).stderr)
    counts = [command.split().count(flag) for flag in ("--path", "--script", "--safe-global")]
    assert counts == [1, 1, 2]
    paste(command)


def test_the_command_for_mmap_gives_a_file_that_maps(guarded):
    torch.save([torch.ones(2)], "my model.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(RuntimeError, match=r"(?s)^mmap can only.*legacy format") as caught:
        torch.load("my model.pt", mmap=True)
    paste(command_in(str(caught.value)))
    assert torch.load("my model.converted.pt", mmap=True)[0].tolist() == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="Windows has no paths for descriptors")
def test_a_command_never_names_a_descriptor(door):
    door.undo()
    torch.save([1], "a.pt", pickle_protocol=4)
    with open("a.pt", "rb") as stream:
        os.symlink(f"/proc/self/fd/{stream.fileno()}", "link.pt")
        with pytest.raises(Exception, match="weights-only") as named, pytest.warns(UserWarning):
            ckptdoctor.load("link.pt")
        assert os.path.abspath("a.pt") in command_in(str(named.value))
        os.unlink("a.pt")
        with (
            pytest.raises(Exception, match="write these bytes") as nameless,
            pytest.warns(UserWarning),
        ):
            ckptdoctor.load("link.pt")
        assert " convert " not in str(nameless.value)
