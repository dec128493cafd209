"""Any bytes end in a verdict. `tools/fuzz.py` goes on where these seeded cases stop."""

import gzip
import io
import pickle
import random
import struct
import zipfile
from pathlib import Path

import pytest
import torch
from hostile import convert_bytes, grafted, has_a_graph, mutated, seeds
from kit import OLD, codes, convert, judge_bytes, report_on_bytes
from portrait import outcome
from torch import nn

from ckptdoctor.knowledge.collector import handmade
from ckptdoctor.model import limits
from ckptdoctor.model.findings import verdict_of

SEEDS = seeds()


@pytest.mark.parametrize("name", SEEDS)
def test_a_cut_file_never_loads(name):
    data = SEEDS[name]
    padding = len(data) - len(data.rstrip(b"\0")) if "tar" in name else 0
    ends = {*range(40), *range(0, len(data), 37), *range(len(data) - 40, len(data))}
    for end in (end for end in ends if end < len(data) - padding):
        assert verdict_of(judge_bytes(data[:end], name)) == "fails", end


@pytest.mark.parametrize("name", SEEDS)
def test_changed_bytes_end_in_a_verdict_and_a_whole_output_or_none(name):
    generator, statuses = random.Random(name), set()
    for _ in range(40):
        data = mutated(SEEDS[name], generator)
        found = tuple(finding.code for finding in judge_bytes(data, name))
        statuses.add((found, convert_bytes(data, name, generator)))
    assert len(statuses) > 1


@pytest.mark.parametrize("name", [name for name in SEEDS if has_a_graph(SEEDS[name])])
def test_a_valid_pickle_with_a_value_out_of_place(name):
    generator = random.Random(name)
    files = {grafted(SEEDS[name], generator) for _ in range(30)}
    assert len(files) > 5
    for data in files:
        assert report_on_bytes(data, name).loader
        assert convert_bytes(data, name, generator) in ("refused", "converted", "copied")


def test_an_object_whose_plain_form_would_contain_itself():
    Path("x.pkl").write_bytes(b"\x80\x02cargparse\nNamespace\n)\x81q\x00h\x00\x85b.")
    assert "made of itself" in convert("x.pkl", "y.pkl", plain=True).reason


@pytest.mark.parametrize("arguments", [None, ("x", 0, (2,), (1,), False, None)])
def test_a_tensor_whose_arguments_make_no_sense(arguments):
    call = handmade.name("torch._utils._rebuild_tensor_v2").code + handmade.code(arguments) + b"R"
    Path("x.pt").write_bytes(handmade.Checkpoint(True).write(handmade.Raw(call)))
    assert "error" in outcome("x.pt", weights_only=False)
    assert convert("x.pt", target=OLD).report.findings[0].code == "corrupt"


def test_a_module_whose_name_only_starts_like_numpy_s():
    data = handmade.Checkpoint(True).write(handmade.name("numpy.core2.scalar"))
    assert [finding.code for finding in judge_bytes(data)] == ["name-missing", "weights-only"]


def zip_of(count):
    return handmade.zipped([(f"a/{n}", b"") for n in range(count)])


def nested(depth):
    data = pickle.dumps(1)
    for _ in range(depth):
        data = gzip.compress(data)
    return data


def header_of(size):
    return struct.pack("<Q", size) + b"{}".ljust(size)


@pytest.mark.parametrize(
    "limit, most, make",
    [
        ("NESTING", 50, lambda n: b"\x80\x02" + b"(" * n + b"t" * n + b"."),
        ("MEMO_GAP", 50, lambda n: b"\x80\x02]r" + struct.pack("<I", n + 1) + b"."),
        ("LINE", 9000, lambda n: b"\x80\x02V" + b"a" * n + b"\n."),
        ("MEMBERS", 50, zip_of),
        ("WRAPPERS", 3, nested),
        ("DESCRIPTION", 50, header_of),
    ],
)
def test_each_limit_from_both_sides(monkeypatch, limit, most, make):
    name = getattr(limits, limit).name
    monkeypatch.setattr(limits, limit, limits.Limit(name, most))
    assert "limit-exceeded" not in [finding.code for finding in judge_bytes(make(most))]
    past = [f for f in judge_bytes(make(most + 1)) if f.code == "limit-exceeded"]
    assert name in past[0].message


@pytest.mark.parametrize("limit, needed", [("KEY_DEPTH", 2), ("STATE_DICT", 5)])
def test_the_limits_on_edits_from_both_sides(monkeypatch, limit, needed):
    torch.save(nn.Sequential(nn.Sequential(nn.Linear(1, 1))), "model.pt")
    for most, status in ((needed - 1, "refused"), (needed, "converted")):
        monkeypatch.setattr(limits, limit, limits.Limit("the limit", most))
        assert convert("model.pt", state_dict=True).status == status


def test_the_limit_on_the_stack():
    def waiting(count):
        return [f.code for f in judge_bytes(b"\x80\x02(" + b"N" * count + b"t.", "x.pkl")]

    assert "limit-exceeded" not in waiting(limits.STACK.most)
    assert waiting(2 * limits.STACK.most) == ["limit-exceeded"]


def test_the_limit_on_expansion(monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 100_000)
    for size, wanted in ((99_000, "wrapped"), (101_000, "limit-exceeded")):
        assert judge_bytes(gzip.compress(pickle.dumps(bytes(size))), "x.pkl")[0].code == wanted
        out = io.BytesIO()
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x.pkl", pickle.dumps(bytes(size)))
        assert judge_bytes(out.getvalue(), "x.pkl")[0].code == wanted


@pytest.mark.parametrize("opcode", [b"\x8e", b"\x8d", b"\x96", b"\x95"])
def test_a_declared_length_allocates_nothing(opcode):
    assert judge_bytes(b"\x80\x05" + opcode + b"\xff" * 7 + b"\x7f", "x.pkl")[0].code == "truncated"


@pytest.mark.parametrize("maker", [list, tuple])
def test_deep_and_exponentially_shared_values_stay_cheap(maker):
    value = maker([b"leaf"])
    for _ in range(200):
        value = maker([value, value])
    deep = b"\x80\x05)" + b"\x85" * 50_000 + b"."
    for data in (pickle.dumps(value, 5), deep):
        assert codes(report_on_bytes(data, "x.pkl")) == []
        assert convert_bytes(data, "x.pkl") == "converted"
