"""Generated values, with sharing and cycles, through the pickle machine and every conversion."""

import collections
import io
import pickle
import pickletools

import numpy
import own_code
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kit import INSIDE, NEW, OLD
from portrait import outcome, portrait

from ckptdoctor.conversion.changes import Requests
from ckptdoctor.conversion.outcome import WriteOptions
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.model.source import Memory
from ckptdoctor.operations.converting import Conversion
from ckptdoctor.operations.routing import Destination
from ckptdoctor.pickles import opcodes
from ckptdoctor.pickles.emitter import Emitter
from ckptdoctor.pickles.machine import parse
from ckptdoctor.pickles.nodes import Span
from ckptdoctor.pickles.window import BrokenPickle

seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
KEYS = st.text(max_size=3) | st.integers()
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(2**2040, 2**2050),
    st.floats(),
    st.text(),
    st.binary(),
    st.binary().map(bytearray),
    st.sampled_from(["é" * 5000, b"\xff" * 5000, own_code.Config.Optimizer]),
    st.frozensets(KEYS, max_size=3),
    st.sets(KEYS, max_size=3),
    st.lists(st.integers(-(2**31), 2**31), min_size=20, max_size=40),
)


@st.composite
def tensors(draw, pool):
    if views := [value for value in pool if torch.is_tensor(value) and value.ndim == 2]:
        base = draw(st.sampled_from(views))
        return draw(st.sampled_from([base.t(), base[1:], base[:, ::2], base.sum()]))
    rows, columns = draw(st.integers(0, 3)), draw(st.integers(1, 3))
    return torch.arange(rows * columns).reshape(rows, columns).to(draw(st.sampled_from(DTYPES)))


@st.composite
def graphs(draw, with_tensors):
    """Containers hold earlier values, and are then given later ones, which makes cycles."""
    pool = draw(st.lists(SCALARS, min_size=1, max_size=4))
    for _ in range(draw(st.integers(0, 4)) * with_tensors):
        pool.append(draw(tensors(pool)))
        pool.append(draw(st.sampled_from([numpy.arange(3.0), numpy.int8(-3), None])))
    fillable = []
    for _ in range(draw(st.integers(1, 6))):
        parts = [pool[n % len(pool)] for n in draw(st.lists(st.integers(0, 99), max_size=5))]
        named = {f"k{n}": part for n, part in enumerate(parts)}
        made = [
            parts,
            named,
            collections.OrderedDict(named),
            own_code.Config(**named),
            tuple(parts),
        ]
        pool.append(made[draw(st.integers(0, 4))])
        fillable += [] if type(pool[-1]) is tuple else [pool[-1]]
    for container in fillable:
        later = pool[draw(st.integers(0, len(pool) - 1))]
        if isinstance(container, list):
            container.append(later)
        else:
            (container if isinstance(container, dict) else vars(container))["later"] = later
    return tuple(pool[::-1])


def emitted(data, protocol):
    parsed = parse(Memory(data))
    assert parsed.irregular is None
    return b"".join(Emitter(protocol, parsed).chunks(parsed.root))


@settings(seeded, max_examples=150)
@given(graphs(False), st.integers(0, 5), st.integers(2, 5))
def test_the_machine_agrees_with_pickletools_and_the_unpickler(value, protocol, wanted):
    data = pickle.dumps(value, protocol)
    parsed = parse(Memory(data + b"rest"))
    listed = {opcode.name for opcode, _, _ in pickletools.genops(data)}
    numbers = {"BININT", "BININT1", "BININT2"}  # a run of them is skipped in one step
    assert parsed.size == len(data)
    assert {opcodes.NAMES[byte] for byte in parsed.opcodes} | numbers == listed | numbers
    again = emitted(data, wanted)
    assert pickletools.dis(again, io.StringIO()) is None
    assert max(opcode.proto for opcode, _, _ in pickletools.genops(again)) <= wanted
    assert portrait(pickle.loads(again)) == portrait(pickle.loads(data))


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_long_list_that_is_skimmed_keeps_its_sharing(protocol):
    items = [
        own_code.Config(ids=[n, 70000, 3], name=f"n{n}", best=numpy.float32(n)) for n in range(9000)
    ]
    data = pickle.dumps([items, items[5500].ids, items[7000]], protocol)
    assert any(type(item) is Span for item in parse(Memory(data)).root.items[0].items)
    loaded, ids, item = pickle.loads(emitted(data, 2))
    assert [vars(each) for each in loaded] == [vars(each) for each in items]
    assert ids is loaded[5500].ids and item is loaded[7000]


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_skimmed_string_that_is_no_utf_8(protocol):
    data = pickle.dumps([(f"téxt {n}", n) for n in range(30000)], protocol)
    assert any(type(item) is Span for item in parse(Memory(data)).root.items)
    with pytest.raises(BrokenPickle, match="utf-8"):
        parse(Memory(data.replace(b"xt 15000", b"xt\xff15000")))


JUDGES = {
    "out.pt": {"targets": (OLD,)},
    "zip.pt": {
        "targets": ("torch==1.5.1,python==3.7,numpy==1.26.4,os=linux",),
        "loader": "torch.load",
    },
    "out.pkl": {"targets": (OLD,), "loader": "pickle.load"},
    "new.pt": {"targets": (NEW,), "weights_only": False},
}
JUDGES = {
    name: Judge(Options(code_paths=(str(INSIDE),), **given)) for name, given in JUDGES.items()
}


@pytest.mark.filterwarnings("ignore")
@settings(seeded, max_examples=40)
@given(graphs(True), st.sampled_from(["zip", "legacy", "pickle"]), st.sampled_from([2, 4, 5]))
def test_every_conversion_loads_equal(value, container, protocol):
    path = "in.pkl" if container == "pickle" else "in.pt"
    with open(path, "wb") as stream:
        if container == "pickle":
            pickle.dump(value, stream, protocol)
        else:
            is_zip = container == "zip"
            torch.save(
                value, stream, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip
            )
    before = outcome(path, weights_only=False)
    assert "portrait" in before
    for output, judge in JUDGES.items():
        work = Conversion([path], Destination(output), judge, Requests(), WriteOptions(force=True))
        (done,) = work.outcomes()
        assert done.status != "refused", done.reason
        assert outcome(output, weights_only=False) == before
