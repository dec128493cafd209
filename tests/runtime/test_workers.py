import collections
import functools
import logging
import multiprocessing
import pickle
import random
import sys
import threading
import warnings

import numpy
import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import ckptdoctor
from ckptdoctor import check_picklable

forks_by_default = pytest.mark.skipif(
    sys.platform != "linux" or sys.version_info >= (3, 14),
    reason="fork is not the default on Windows, macOS or 3.14",
)


class Holder(Dataset):
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return index


class Slotted:
    __slots__ = ("content",)

    def __init__(self, content):
        self.content = content


class Forgetful(Holder):
    def __getstate__(self):
        del self.lock
        return vars(self)


def test_every_attribute_at_fault_is_named_with_its_fix():
    class Local:
        pass

    with open("data.txt", "w") as stream:
        dataset = Holder(
            writer=Holder(handlers=[logging.Handler()]),
            steps={"crop": lambda x: x},
            reader=Slotted(stream),
            thing=Local(),
            net=torch.nn.Sequential(torch.nn.Linear(1, 1)),
        )
        dataset.net[0].lock, dataset.itself = threading.Lock(), dataset
        fixes = {problem.path: problem.fix for problem in check_picklable(dataset)}
    assert {path: fix.partition(" never")[0] for path, fix in fixes.items()} == {
        "dataset.writer.handlers[0].lock": "a logging handler",
        "dataset.steps['crop']": "lambdas and local functions",
        "dataset.reader.content": "open files",
        "dataset.thing": "local classes",
        "dataset.net.0.lock": "locks",
    }


def test_what_reaches_a_worker_is_no_problem_and_is_left_alone():
    context = multiprocessing.get_context("spawn")
    dataset = Holder(
        tensor=torch.ones(3),
        array=numpy.ones(3),
        logger=logging.getLogger("d"),
        counter=context.Value("i"),
        queue=context.Queue(),
        part=Forgetful(lock=threading.Lock()),
    )
    assert check_picklable(dataset) == []
    assert not dataset.tensor.is_shared()


def test_a_chain_too_deep_for_pickle_is_a_problem():
    chain = functools.reduce(lambda inner, _: [inner], range(20_000), [])
    assert [problem.what for problem in check_picklable(chain)] == ["it is nested too deeply"]


LEAVES = [1, "a", None, len, Holder, torch.ones(1), threading.Lock(), lambda: 0, sys, iter([1])]
WRAPPERS = [
    list,
    tuple,
    collections.deque,
    Slotted,
    lambda parts: dict(enumerate(parts)),
    lambda parts: collections.OrderedDict(enumerate(parts)),
    lambda parts: Holder(parts=parts),
    lambda parts: Holder(parts=parts).__len__,
    lambda parts: functools.partial(print, *parts),
    lambda parts: numpy.array([{"parts": parts}], dtype=object),
]


def generated(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(LEAVES)
    parts = [generated(rng, depth - 1) for _ in range(rng.randrange(3))]
    return rng.choice(WRAPPERS)(parts)


def test_the_check_agrees_with_pickle():
    rng = random.Random(0)
    for _ in range(300):
        check_against_pickle(generated(rng, depth=3))


def check_against_pickle(value):
    try:
        pickles = bool(pickle.dumps(value))
    except (TypeError, AttributeError, pickle.PicklingError):
        pickles = False
    assert (check_picklable(value) == []) == pickles


def test_a_loader_that_cant_spawn_raises_the_same_error_with_the_paths(guarded):
    dataset = Holder(lock=threading.RLock())
    loader = DataLoader(
        dataset, num_workers=1, multiprocessing_context="spawn", collate_fn=lambda batch: batch
    )
    expected = r"(?s)RLock.*dataset\.lock: .*collate_fn: a lambda.*no file is damaged.*only an echo"
    with warnings.catch_warnings(), pytest.raises(TypeError, match=expected):
        warnings.simplefilter("ignore")
        iter(loader)


@forks_by_default
def test_a_loader_that_needs_fork_warns_once_and_runs_no_pickling_code(guarded):
    dataset = Holder(crop=lambda x: x, part=Forgetful(lock=threading.Lock()))
    loader = DataLoader(dataset, num_workers=1)
    with pytest.warns(ckptdoctor.CheckpointWarning, match=r"(?s)3\.14.*dataset\.crop") as caught:
        assert len(list(loader) + list(loader)) == 4
    assert [w.filename for w in caught if w.category is ckptdoctor.CheckpointWarning] == [__file__]
    assert hasattr(dataset.part, "lock")


def test_story_a_logger_in_one_rank_and_its_echo_in_the_others(program, old_python):
    done = program(
        """
        import logging, os, time
        import torch.multiprocessing, torch.utils.data

        class Texts(torch.utils.data.Dataset):
            def __init__(self):
                self.texts = ["text %d" % n for n in range(100000)]
                self.log = logging.getLogger("d")
            def __len__(self):
                return len(self.texts)
            def __getitem__(self, index):
                return self.texts[index]

        def train(rank):
            if rank == 0:
                logging.basicConfig()
                while not os.path.exists("worker-started"):
                    time.sleep(0.02)
            os.environ["IS_WORKER"] = "1"
            next(iter(torch.utils.data.DataLoader(Texts(), num_workers=1)))

        if "IS_WORKER" in os.environ:  # a slow import, during which the rank is stopped
            rank = os.getppid()
            open("worker-started", "w").close()
            while os.getppid() == rank:
                time.sleep(0.02)
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
        """,
        python=old_python,
        run=[],
    )
    assert done.returncode == 1
    assert "TypeError: can't pickle _thread.RLock objects" in done.stderr
    assert "dataset.log.parent.handlers[0].lock: a _thread.RLock" in done.stderr
    assert "loggers pickle from Python 3.7 on" in done.stderr
    assert "ckptdoctor: this is only an echo, and no file is damaged" in done.stderr
