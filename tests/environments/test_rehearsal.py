"""The child process of rehearsals, with small scripts in place of a library's."""

import os
import socket
import sys
from pathlib import Path

import pytest

from ckptdoctor.environments import declared, installed, rehearsal
from ckptdoctor.model.errors import LeftToParent

SCRIPT = """
import os, socket, time
from ckptdoctor.environments.rehearsal.tools import empty_weights, shapes_in

def where(request):
    print("a library's chatter")
    return {"process": os.getpid(), "files": os.listdir("."), "asked": request}

def connect(request):
    socket.create_connection(("127.0.0.1", request["port"]))

def spoil(request):
    class Broken:
        def find_spec(self, name, *more):
            if name == "wave":
                raise ImportError("an older runtime is loaded")
    __import__("sys").meta_path.insert(0, Broken())

def prompt(request):
    return input()

def die(request):
    os._exit(1)

def wait(request):
    time.sleep(600)

def allocate(request):
    return len(bytes(request["bytes"]))

def build(request):
    import torch
    with empty_weights():
        return shapes_in(torch.nn.Linear(10**6, 10**6))
"""


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    script = tmp_path / "rehearsal.py"
    script.write_text(SCRIPT)
    environment = installed.target_of(sys.executable).environment
    return lambda task, **request: rehearsal.ask(environment, str(script), task, request)


def test_one_process_in_an_empty_folder_answers_every_question(ask):
    first, second = ask("where", n=1).data, ask("where", n=2).data
    assert first["process"] == second["process"] != os.getpid()
    assert (first["files"], second["asked"]) == ([], {"n": 2})


def test_a_worker_uses_a_stored_answer_and_leaves_other_questions_to_its_parent(ask, monkeypatch):
    first = ask("where", n=1)
    monkeypatch.setattr(rehearsal, "_answers", {})
    monkeypatch.setattr(rehearsal, "_is_worker", True)
    assert ask("where", n=1) == first
    with pytest.raises(LeftToParent):
        ask("where", n=2)


def test_an_import_that_another_script_broke_is_tried_in_a_new_process(ask, tmp_path):
    ask("spoil")
    (other := tmp_path / "other.py").write_text("def use(request):\n    import wave\n    return 1")
    environment = installed.target_of(sys.executable).environment
    assert rehearsal.ask(environment, str(other), "use", {}).data == 1


def test_no_connection_is_opened(ask):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "opens no connection" in ask("connect", port=server.getsockname()[1]).why_not
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(("task", "reason"), [("prompt", "EOFError"), ("die", "ended early")])
def test_a_question_without_an_answer_doesnt_stop_the_next(ask, task, reason):
    answer = ask(task)
    assert answer.data is None and reason in answer.why_not
    assert ask("where").data["asked"] == {}


def test_the_time_is_capped(ask, monkeypatch):
    monkeypatch.setattr(rehearsal, "SECONDS", 0.5)
    assert "took more than" in ask("wait").why_not


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_the_memory_is_capped(ask):
    assert ask("allocate", bytes=1 << 20).data == 1 << 20
    assert "out of memory" in ask("allocate", bytes=rehearsal.MEMORY_BYTES).why_not


def test_a_model_of_terabytes_is_built_empty(ask):
    assert ask("build").data == {"weight": [10**6, 10**6], "bias": [10**6]}


def test_a_declared_target_is_not_asked():
    environment = declared.target_of("torch==2.6.0").environment
    assert "declared" in rehearsal.ask(environment, str(Path("absent.py")), "where", {}).why_not
