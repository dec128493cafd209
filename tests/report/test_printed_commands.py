"""Every command that a report prints is accepted as it stands."""

import json
import re
import shlex
import signal

import corpus
import pytest
import typer.main
from kit import INSIDE, NEW, OLD
from recorded.folders import samples
from typer.testing import CliRunner

import ckptdoctor
from ckptdoctor.cli.main import application
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.report.commands import Invocation, help_for
from ckptdoctor.rules import registry

LIBRARIES = "datasets==2.5.2,transformers==4.21.3,tokenizers==0.15.2,joblib==1.0.1,pandas==1.5.3"
OLD_LIBRARIES = f"{LIBRARIES},torch==1.12.1,python==3.9,numpy==1.23.5,os=linux,device=cpu"


def commands_for(paths, target):
    """One for each kind of case: the codes of the findings, and the flags that answer them."""
    options = Options(targets=(target,), code_paths=(str(INSIDE),))
    found = {}
    for file in ckptdoctor.inspect(paths, target=target, code_paths=INSIDE).files:
        for lines in help_for(file, Invocation(options=options)):
            for line in lines:
                if re.match("ckptdoctor (convert|repair) ", line):
                    words = shlex.split(line)[1:]
                    flags = tuple(word for word in words if word.startswith("--"))
                    causes = frozenset((each.code, each.details[:1]) for each in file.findings)
                    found.setdefault((causes, flags, file.facts.format), words)
    return list(found.values())


def refusals_of(commands):
    refusals = []
    for words in commands:
        arguments = [*words, "--dry-run", "--json"]
        done = CliRunner().invoke(application(words[0]), arguments, catch_exceptions=False)
        for file in json.loads(done.stdout)["files"]:
            if file["status"] == "refused":
                refusals.append(f"{shlex.join(words)}: {file['reason']}")
    return refusals


@pytest.fixture(autouse=True)
def _no_signal_handlers(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


@pytest.mark.parametrize("target", [OLD, NEW])
def test_for_every_value_that_torch_saves(new_files, target):
    commands = commands_for(new_files, target)
    assert len(commands) > 10 and refusals_of(commands) == []


def test_for_the_folders_of_libraries(tmp_path):
    paths = [samples.unpack(case, tmp_path / str(n)) for n, case in enumerate(samples.cases())]
    commands = commands_for(paths, OLD_LIBRARIES)
    assert len(commands) > 3 and refusals_of(commands) == []


@pytest.mark.parametrize("target", [OLD_LIBRARIES, NEW])
def test_for_the_pickles_of_libraries(tmp_path, target):
    corpus.unpack(tmp_path, corpus.ARCHIVE)
    commands = commands_for(sorted(tmp_path.iterdir())[::4], target)
    assert commands and refusals_of(commands) == []


def test_every_rule_names_only_commands_and_flags_that_exist():
    seen = 0
    for rule in registry.rules().values():
        quoted = r"`(?:ckptdoctor )?(inspect|convert|repair|cache|diff|shard)\b([^`]*)`"
        for name, rest in re.findall(quoted, f"{rule.explanation} {rule.cure}"):
            command = typer.main.get_command(application(name)).commands[name]
            known = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            assert set(re.findall(r"(?<!\S)--?[a-z][\w-]*", rest)) <= known, rule.code
            seen += 1
    assert seen > 30
