"""Which forms of numpy's random generators and dtypes a release unpickles."""

import importlib
import pickle

import numpy

from .isolation import outcome

MYPY = False
if MYPY:
    from typing import Any

    from . import Table


def helper(name):
    # type: (str) -> Any
    return getattr(importlib.import_module("numpy.random._pickle"), name)


def restore_with_seed_sequence():
    # type: () -> None
    generator = numpy.random.PCG64(1)
    generator.__setstate__((generator.state, numpy.random.SeedSequence(1)))


def restore_generator():
    # type: () -> None
    generator = numpy.random.default_rng(1)  # type: Any
    generator.__setstate__(generator.bit_generator.state)


def measure():
    # type: () -> Table
    random = numpy.random  # type: Any
    experiments = {
        "generator from a bit generator": lambda: helper("__generator_ctor")(random.PCG64(1)),
        "generator from a name": lambda: helper("__generator_ctor")("PCG64"),
        "generator state as a dict": restore_generator,
        "bit generator from a class": lambda: helper("__bit_generator_ctor")(random.PCG64),
        "bit generator state with a seed sequence": restore_with_seed_sequence,
        "random state from nothing": lambda: getattr(random, "__RandomState_ctor")(),
    }
    table = {key: outcome(experiment) for key, experiment in experiments.items()}
    homes = {}
    for key, value in (("array", numpy.zeros(1)), ("random state", random.RandomState(1))):
        homes[key] = pickle.dumps(value, 0).split(b"\n")[0][1:].decode("ascii")
    return {"values": table, "writer": homes}
