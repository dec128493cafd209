"""`--plain` gives the same meaning, or a refusal that names the key path."""

import argparse
import array
import collections
import dataclasses
import datetime
import fractions
import functools
import logging
import pathlib
import pickle
import re
import sys
import types
import uuid

import numpy
import own_code
import pytest
import torch
from kit import convert, converted

pytestmark = pytest.mark.filterwarnings("ignore:Detected pickle protocol")


@dataclasses.dataclass(frozen=True)
class Frozen:
    size: int


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    size: int


class Rows(list):
    pass


class Label(str):
    pass


class Daylight(datetime.tzinfo):
    def utcoffset(self, moment):
        return datetime.timedelta(hours=1 + (moment.month == 7))


@pytest.fixture(autouse=True)
def _importable_classes(monkeypatch):
    for cls in (Frozen, Slotted, Rows, Label, Daylight):
        monkeypatch.setattr(cls, "__module__", "own_code")
        monkeypatch.setattr(own_code, cls.__name__, cls, raising=False)


def with_attributes(value, **attributes):
    vars(value).update(attributes)
    return value


def plain(value, protocol=2, **flags):
    torch.save({"run": [value]}, "in.pt", pickle_protocol=protocol)
    return converted("in.pt", plain=True, **flags)["run"][0]


def refusal(value, protocol=2):
    torch.save(value, "in.pt", pickle_protocol=protocol)
    outcome = convert("in.pt", "refused.pt", plain=True)
    assert outcome.status == "refused" and not pathlib.Path("refused.pt").exists()
    return outcome.reason


TOKYO = datetime.timezone(datetime.timedelta(hours=9))
SAME = [
    (datetime.datetime(2020, 1, 2, tzinfo=TOKYO), "2020-01-02T00:00:00+09:00"),
    (datetime.time(3, 4, tzinfo=datetime.timezone.utc), "03:04:00+00:00"),
    ({pathlib.PurePosixPath("a"): 1, "b": 2}, {"a": 1, "b": 2}),
    ({(numpy.int64(1), own_code.Split.TRAIN): 1}, {(1, "train"): 1}),
    ({pathlib.PurePosixPath("a"), "b"}, {"a", "b"}),
    (range(1, 7, 2), [1, 3, 5]),
    (fractions.Fraction(1, 3), "1/3"),
    (uuid.UUID(int=5), "00000000-0000-0000-0000-000000000005"),
    (collections.UserDict(a=1), {"a": 1}),
    (collections.deque([1, 2], 5), [1, 2]),
    (with_attributes(own_code.Table(a=1), a=1), {"a": 1}),
    (Rows([1, 2]), [1, 2]),
    (Frozen(3), {"size": 3}),
    (numpy.dtype(">f4"), ">f4"),
    (numpy.array([], "U2"), []),
    (numpy.asfortranarray(numpy.array([[1, "b"], [None, 4]], object)), [[1, "b"], [None, 4]]),
]
REFUSED = [
    ({pathlib.PurePosixPath("a"): 1, "a": 2}, "both become 'a'"),
    ({own_code.Split.TRAIN: 1, "train": 2}, "both become 'train'"),
    ({own_code.Table: 1, "own_code.Table": 2}, "both become"),
    ({(pathlib.PurePosixPath("a"), 1): 1, ("a", 1.0): 2}, "both become"),
    (collections.Counter([pathlib.PurePosixPath("a"), "a"]), "both become"),
    (collections.OrderedDict({frozenset([1]): 1, (1,): 2}), "both become"),
    ({pathlib.PurePosixPath("a"), "a"}, "both become"),
    ({Frozen(1): 1}, "can't be hashed"),
    ({(1, Frozen(1))}, "can't be hashed"),
    ({frozenset([Frozen(1)]): 1}, "can't be hashed"),
    (datetime.datetime(2020, 1, 2, tzinfo=Daylight()), "time zone"),
    (datetime.timedelta(hours=1), "timedelta"),
    (numpy.ma.array([1.0, 2.0], mask=[0, 1]), "MaskedArray"),
    (numpy.ones(2).view(numpy.recarray), "recarray"),
    (numpy.array([(1, "a")], [("n", "i4"), ("name", "O")]), "no plain form"),
    (numpy.dtype("M8[s]"), "unit"),
    (with_attributes(own_code.Table(a=1), note="kept"), "can't keep: note"),
    (with_attributes(own_code.Table(a=1), a=2), "can't keep: a"),
    (with_attributes(Rows([1]), note="kept"), "can't keep: note"),
    (Label("cat"), "Label"),
    (Slotted(1), "Slotted"),
    (functools.partial(max, 1), "partial"),
    (array.array("i", [1]), "array"),
    (re.compile("a"), "re._compile"),
    (slice(1, 2), "slice"),
    (logging.getLogger("train"), "getLogger"),
    (range(10**12), "range"),
]


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("value, wanted", SAME, ids=[type(value).__name__ for value, _ in SAME])
def test_a_value_with_a_plain_form(value, wanted, protocol):
    got = plain(value, protocol)
    assert got == wanted and type(got) is type(wanted)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("value, why", REFUSED, ids=[why for _, why in REFUSED])
def test_a_value_without_one_is_refused_by_a_key_path_that_drop_takes(value, why, protocol):
    reason = refusal({"args": argparse.Namespace(odd=value, lr=1)}, protocol)
    assert reason.startswith("at args.odd: ") and why in reason
    assert converted("in.pt", plain=True, drop=["args.odd"]) == {"args": {"lr": 1}}


def test_the_attributes_of_a_dict_s_subclass():
    table = with_attributes(own_code.Table(a=1), note="kept")
    assert plain(table, drop=["run[0].note"]) == {"a": 1}
    versions = {"": {"version": 2}}
    assert plain(with_attributes(own_code.Table(a=1), _metadata=versions))._metadata == versions


def test_a_change_is_listed_at_every_path_and_a_class_only_where_it_is_a_value():
    args = argparse.Namespace(lr=1)
    args.me = args
    torch.save({"args": args, "again": args, "kind": argparse.Namespace}, "in.pt")
    changes = convert("in.pt", plain=True).changes
    assert [change.key_path for change in changes] == ["args", "again", "kind"]


def test_the_changes_in_a_long_list_are_counted_for_it():
    torch.save({"rows": [own_code.Config(n=n, text=f"row {n}") for n in range(12000)]}, "in.pt")
    changes = convert("in.pt", plain=True).changes
    (counted,) = [change.what for change in changes if change.key_path == "rows"]
    assert f"at {12000 - (len(changes) - 1):,} places in this list" in counted
    assert all(change.key_path for change in changes)


@pytest.fixture
def config(monkeypatch):
    """Makes objects that pickle as OmegaConf's do."""
    module = types.ModuleType("omegaconf")
    monkeypatch.setitem(sys.modules, "omegaconf", module)
    for name in ("DictConfig", "ListConfig", "AnyNode", "IntegerNode"):
        setattr(module, name, type(name, (), {"__module__": "omegaconf"}))

    def create(value, parent=None, leaf="AnyNode"):
        if isinstance(value, dict):
            node = module.DictConfig()
            node._content = {key: create(item, node, leaf) for key, item in value.items()}
        elif isinstance(value, list):
            node = module.ListConfig()
            node._content = [create(item, node, leaf) for item in value]
        else:
            node = getattr(module, leaf)()
            node._val = value
        node._parent = parent
        return node

    return create


def test_a_config_s_references_become_their_values(config):
    inner = {"rate": "${base}", "up": "${..sizes[1]}", "name": "r${.rate}-${ sizes.0 }"}
    made = config({"base": 0.1, "sizes": [3, 4], "inner": inner, "copy": "${sizes}"})
    resolved = {"rate": 0.1, "up": 4, "name": "r0.1-3"}
    assert plain(made) == {"base": 0.1, "sizes": [3, 4], "inner": resolved, "copy": [3, 4]}
    assert plain(made._content["inner"]) == resolved


@pytest.mark.parametrize(
    "text", ["${oc.env:HOME}", "${absent}", "${odd}", "???", "${a.${b}}", r"\${a}", "x${sizes}"]
)
def test_a_config_value_that_only_omegaconf_can_work_out(config, text):
    reason = refusal({"cfg": config({"a": 1, "sizes": [1], "odd": text})})
    assert reason.startswith("at cfg._content.odd: ")
    got = converted("in.pt", plain=True, drop=["cfg._content.odd"])
    assert got == {"cfg": {"a": 1, "sizes": [1]}}


def test_a_typed_field_would_convert_what_it_refers_to(config):
    assert plain(config({"a": 3, "b": "${a}"}, leaf="IntegerNode")) == {"a": 3, "b": 3}
    assert "IntegerNode" in refusal(config({"a": 3, "b": "1${a}"}, leaf="IntegerNode"))


def lightning(arguments, **rest):
    return {"pytorch-lightning_version": "2.6.0", "hyper_parameters": arguments, **rest}


def test_lightning_s_constructor_arguments_keep_their_types(config):
    for value in (argparse.Namespace(a=1), [pathlib.Path("a")], torch.nn.ReLU, config({"a": 1})):
        assert "at hyper_parameters: load_from_checkpoint" in refusal(lightning({"given": value}))
        assert "hyper_parameters" not in converted("in.pt", plain=True, drop=["hyper_parameters"])
    assert "at hyper_parameters" in refusal(lightning(config({"net": {"width": 1}})))
    assert "at callbacks" in refusal(lightning({}, callbacks={own_code.Config: {"best": 1}}))
    for arguments in (config({"a": 1, "b": ["${a}"]}), own_code.Table(a=numpy.int8(1), b=[1])):
        torch.save(lightning(arguments), "in.pt")
        assert converted("in.pt", plain=True)["hyper_parameters"] == {"a": 1, "b": [1]}


def test_the_arrays_of_a_plain_pickle_become_tensors():
    pathlib.Path("a.pkl").write_bytes(pickle.dumps({"x": numpy.arange(3.0)}))
    assert converted("a.pkl", plain=True, loader="torch.load")["x"].tolist() == [0, 1, 2]
