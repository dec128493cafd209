import concurrent.futures
import os
import pickle
from pathlib import Path

import pytest
import torch

import ckptdoctor
from ckptdoctor import CheckpointWarning

pytestmark = pytest.mark.filterwarnings("ignore:Detected pickle")


def never():
    raise AssertionError("the cache was rebuilt")


def test_of_many_at_once_one_builds(no_tool):
    builds = []

    def ask(_):
        return ckptdoctor.cached("deep/cache", lambda: builds.append(1) or [1, 2])

    with concurrent.futures.ThreadPoolExecutor(8) as ranks:
        assert list(ranks.map(ask, range(8))) == [[1, 2]] * 8
    assert (builds, os.listdir("deep")) == ([1], ["cache"])


def test_an_incompatible_cache_is_converted():
    torch.save([1], "cache", pickle_protocol=4)
    original = Path("cache").read_bytes()
    with pytest.warns(CheckpointWarning, match=r"converted .*cache\.old"):
        assert ckptdoctor.cached("cache", never) == [1]
    assert (torch.load("cache"), Path("cache.old").read_bytes()) == ([1], original)


def test_a_half_written_cache_is_rebuilt_and_no_earlier_one_is_lost(native_errors):
    torch.save(list(range(1000)), "cache")
    os.truncate("cache", 500)
    Path("cache.old").write_text("earlier")
    with pytest.warns(CheckpointWarning, match="rebuilt"):
        assert ckptdoctor.cached("cache", lambda: [2]) == [2]
    assert torch.load("cache") == [2]
    assert (Path("cache.old").read_text(), os.path.getsize("cache.old1")) == ("earlier", 500)


def test_a_failed_build_leaves_the_cache_where_it_was(no_tool):
    Path("cache").write_text("half")
    with pytest.raises(ZeroDivisionError):
        ckptdoctor.cached("cache", lambda: 1 / 0)
    assert os.listdir() == ["cache"]


def test_a_lack_of_memory_is_no_reason_to_rebuild(monkeypatch):
    def load(*args, weights_only=None, **kwargs):
        raise MemoryError

    torch.save([1], "cache")
    monkeypatch.setattr(torch, "load", load)
    with pytest.raises(MemoryError):
        ckptdoctor.cached("cache", never)


def test_a_value_that_the_call_refuses_is_said_at_once_and_not_rebuilt_for_ever():
    with pytest.warns(CheckpointWarning, match="won't load by this call next time"):
        ckptdoctor.cached("cache", pickle.PickleError)
    with pytest.raises(pickle.UnpicklingError, match="weights-only"):
        ckptdoctor.cached("cache", never)
    assert type(ckptdoctor.cached("cache", never, weights_only=False)) is pickle.PickleError
