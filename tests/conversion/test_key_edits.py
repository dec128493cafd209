"""`--select`, `--drop`, `--strip-prefix` and `--rename-key` follow key paths."""

import argparse
import collections
import pickle
import re

import own_code
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kit import convert, converted

from ckptdoctor.conversion import passes, storing
from ckptdoctor.conversion.changes import Requests
from ckptdoctor.conversion.edits.keys.editor import KeyEditor
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.formats import detect
from ckptdoctor.model.errors import Refusal, UsageError
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Memory
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import Span


class Mirrored(dict):
    """Stores each entry as an attribute too, as EasyDict does."""

    def __init__(self, **entries):
        super().__init__(**entries)
        vars(self).update(entries)


class OwnAttributes(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__ = self


def run(value, **flags):
    """Returns the edited value as pickle loads it, and the editor of the pass."""
    reading = detect.read(Memory(pickle.dumps(value, 2)))
    editor = GraphEditor(reading.graph)
    (make,) = passes.requested(Requests(**flags), Container.PICKLE)
    source = storing.store(editor, make(editor, reading), Container.PICKLE)
    return pickle.loads(source.read()), editor


def edited(value, **flags):
    got, editor = run(value, **flags)
    Requests(**flags).check_matched(editor.matched)
    return got


def test_only_the_named_path_to_a_shared_dict_changes():
    part = {"fc": torch.ones(1), "conv": torch.zeros(1)}
    torch.save({"model": part, "best": part, "last": part}, "run.pt")
    got = converted("run.pt", drop=["model.fc"])
    assert list(got["model"]) == ["conv"] and list(got["best"]) == ["fc", "conv"]
    assert got["best"] is got["last"] and got["model"]["conv"] is got["best"]["conv"]
    got = converted("run.pt", drop=["best.fc", "last.fc"])
    assert got["best"] is got["last"] and "fc" in got["model"] and "fc" not in got["last"]
    got = converted("run.pt", rename_key={"best.fc": "best.head"})
    assert list(got["best"]) == ["head", "conv"] and list(got["model"]) == ["fc", "conv"]
    changes = convert("run.pt", "other.pt", drop=["*.fc"]).changes
    assert [change.key_path for change in changes] == ["model.fc", "best", "last"]


def test_paths_go_through_lists_and_tuples():
    value = {"states": [{"state": 1, "groups": 2}, ({"state": 3},)]}
    assert edited(value, drop=("states[0].state",)) == {"states": [{"groups": 2}, ({"state": 3},)]}
    assert edited(value, select=("states[1][0].state",)) == {"states": [None, ({"state": 3},)]}
    assert edited(value, rename_keys=(("state", "s"),))["states"][1] == ({"s": 3},)
    window = edited(own_code.Window({"a": 1}, {"a": 2}), drop=("[1].a",))
    assert type(window) is own_code.Window and window == ({"a": 1}, {})
    queue = edited(collections.deque([{"a": 1, "b": 2}], 5), drop=("[0].a",))
    assert list(queue) == [{"b": 2}] and queue.maxlen == 5


def test_items_keep_their_places():
    assert edited([1, 2, 3], drop=("[0]", "[2]")) == [None, 2]
    assert edited((1, 2, 3), drop=("[0]", "[2]")) == (None, 2, None)
    assert edited({"betas": [9, 8], "fc0": 1}, drop=("*0*",)) == {"betas": [9, 8]}


@pytest.mark.parametrize(
    "renames, old, new",
    [
        ("enc=encoder gamma=weight", "enc.gamma dec.gamma", "encoder.weight dec.weight"),
        ("a=b b=a", "a b", "b a"),
        ("a=b b=c", "a.b", "b.c"),
        ("module=", "module.fc.module.weight", "fc.weight"),
        ("gamma=weight enc.gamma=scale", "enc.gamma dec.gamma", "scale dec.weight"),
        ("bias=beta", "bias fc.bias", "beta fc.bias"),
    ],
)
def test_every_rename_applies(renames, old, new):
    pairs = tuple(tuple(rename.split("=")) for rename in renames.split())
    assert list(edited(dict.fromkeys(old.split()), rename_keys=pairs)) == new.split()


def test_renames_that_contradict_or_collide():
    with pytest.raises(UsageError, match="both b and c"):
        Requests(rename_keys=(("a", "b"), ("a", "c")))
    with pytest.raises(Refusal, match=r"both become runs\[0\]\.b"):
        edited({"runs": [{"a": 1, "b": 2}]}, rename_keys=(("a", "b"),))


def test_a_cycle_stays_one_where_every_path_changes():
    value = {"a": 1, "b": 2}
    value["again"] = ([value],)
    for flags in ({"rename_keys": (("a", "c"),)}, {"drop": ("*a",)}):
        got = edited(value, **flags)
        assert got["again"][0][0] is got and "a" not in got
    got = edited(value, drop=("a",))
    assert "a" not in got and got["again"][0][0]["a"] == 1


def test_deep_and_widely_shared_values():
    value = {"a": 1}
    for _ in range(100):
        value = [value, value]
    got = edited(value, rename_keys=(("a", "b"),))
    for _ in range(100):
        assert got[0] is got[1]
        got = got[0]
    assert got == {"b": 1}


def test_an_attribute_is_dropped_only_by_its_exact_path():
    value = {"args": argparse.Namespace(lr=1, log=2), "lr": 3}
    assert vars(edited(value, drop=("args.log",))["args"]) == {"lr": 1}
    assert edited(value, drop=("*lr",)) == {"args": value["args"]}
    assert edited(value, rename_keys=(("lr", "rate"),)) == {"args": value["args"], "rate": 3}


@pytest.mark.parametrize("kind", [Mirrored, OwnAttributes])
def test_attributes_that_repeat_the_entries_change_with_them(kind, monkeypatch):
    monkeypatch.setattr(kind, "__module__", "own_code")
    monkeypatch.setattr(own_code, kind.__name__, kind, raising=False)
    got = edited(kind(a=1, b={"a": 2}, c=3), drop=("c",), rename_keys=(("a", "x"),))
    assert got == vars(got) == {"x": 1, "b": {"x": 2}} and got.b is got["b"]


def test_a_long_list_is_edited_where_it_matches_and_else_stays_in_the_file():
    value = {"rows": [{"id": n, "text": f"row {n}"} for n in range(12000)], "epoch": 1}
    got, editor = run(value, drop=("rows[7500].text",))
    assert any(type(item) is Span for item in editor.graph.pickle.root.items[1].items)
    assert got["rows"] == [*value["rows"][:7500], {"id": 7500}, *value["rows"][7501:]]
    renamed = KeyEditor(editor, Requests(rename_keys=(("epoch", "step"),))).root
    assert renamed.items[1] is editor.graph.pickle.root.items[1]
    assert edited(value, rename_keys=(("id", "n"),))["rows"][-1]["n"] == 11999


def test_patterns_that_match_nothing():
    flags = {"drop": ("a", "a.b", "x"), "rename_keys": (("y", "z"),)}
    got, editor = run({"a": {"b": 1}, "c": 2}, **flags)
    assert got == {"c": 2} and {pattern.text for pattern in editor.matched} == {"a", "a.b"}
    with pytest.raises(Refusal, match="no key matches x, y;"):
        Requests(**flags).check_matched(editor.matched)


def test_the_list_of_changes_is_in_the_order_of_the_file():
    torch.save({"a": [{"x": 1, "y": 2}], "b": {"z": 3}}, "run.pt")
    changes = convert("run.pt", select=["a"], drop=["a[0].x"], rename_key={"y": "w"}).changes
    assert changes == (("dropped", "a[0].x"), ("renamed to w", "a[0].y"), ("dropped", "b"))


GONE = object()


def children(value, path):
    if isinstance(value, dict):
        return [(f"{path}.{key}" if path else key, key, item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [(f"{path}[{index}]", index, item) for index, item in enumerate(value)]
    return []


def places(value, path=""):
    for inner, _, item in children(value, path):
        yield inner, item
        yield from places(item, inner)


def matches(globs, path, key):
    """Whether a glob names this member. It may end inside a dotted key."""
    inside = [path.rpartition(".")[0]] if "." in str(key) else []
    for glob in globs:
        pattern = re.escape(glob).replace(r"\*", ".*")
        may_match = isinstance(key, str) or glob.endswith("]")
        if may_match and any(re.fullmatch(pattern, each) for each in (path, *inside)):
            return True
    return False


def model(value, select, drop, renames, path="", is_selected=False):
    """The key flags on a tree, in plain Python."""
    is_selected = is_selected or not select
    kept = {}
    for inner, key, item in children(value, path):
        if not matches(drop, inner, key):
            wanted = is_selected or matches(select, inner, key)
            if (result := model(item, select, drop, renames, inner, wanted)) is not GONE:
                kept[key] = result
    if path and not kept and not is_selected:
        return GONE
    if isinstance(value, dict):
        result = {}
        for key, item in kept.items():
            steps = [s if s != key and s in value else renames.get(s, s) for s in key.split(".")]
            if (new := ".".join(steps)) in result:
                raise KeyError(new)
            result[new] = item
        return result
    if isinstance(value, tuple):
        return tuple(kept.get(index) for index in range(len(value)))
    if isinstance(value, list):
        return [kept.get(index) for index in range(max(kept, default=-1) + 1)]
    return value


@st.composite
def cases(draw):
    """Each container holds earlier values, so that many are reached by several paths."""
    pool = [1, 2]
    for _ in range(draw(st.integers(2, 5))):
        parts = draw(st.lists(st.sampled_from(pool[::-1][:3]), min_size=1, max_size=3))
        names = draw(st.permutations(["a", "b", "c", "a.b", "c.d"]))
        entries = dict(zip(names, parts, strict=False))
        pool.append(draw(st.sampled_from([entries, entries, parts, tuple(parts)])))
    paths = st.sampled_from([path for path, _ in places(pool[-1])])
    globs = paths | paths.map(lambda path: "*" + path[-2:]) | paths.map(lambda path: path + "*b")
    steps = st.sampled_from("abcd")
    select, drop = draw(st.lists(globs, max_size=2)), draw(st.lists(globs, max_size=2))
    renames = draw(st.dictionaries(steps, st.sampled_from("abxyz"), max_size=2))
    return pool[-1], tuple(select), tuple(drop) or ("none",), renames


@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(cases())
def test_key_edits_agree_with_a_plain_model(case):
    value, select, drop, renames = case
    flags = {"select": select, "drop": drop, "rename_keys": tuple(renames.items())}
    try:
        wanted = model(value, select, drop, renames)
    except KeyError:
        with pytest.raises(Refusal, match="both become"):
            run(value, **flags)
        return
    got, editor = run(value, **flags)
    assert repr(got) == repr(wanted)

    listed = [change.key_path for change in editor.changes()]
    after = collections.defaultdict(list)
    for path, item in places(got):
        after[path].append(item)
    for path, item in places(value):
        if not children(item, path) and item not in after[path]:
            assert any(walk.covers(change, path) for change in listed), path

    if not renames:  # then a container has the same keys on its way before and after
        results = {}
        pending = [(value, got)]
        while pending:
            old, new = pending.pop()
            if new is not None and isinstance(old, dict | list):
                assert results.setdefault((id(old), repr(new)), new) is new
            pending += [(old[key], item) for _, key, item in children(new, "")]
