"""The advice for a damaged file must fit what was found in it."""

import io
import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
from kit import NEW

import ckptdoctor
from ckptdoctor.model.library_records import Flaw, FlawKind
from ckptdoctor.rules.checks.library_files import report_flaw

pytestmark = pytest.mark.usefixtures("two_files")


def advice_for(path, code, **options):
    findings = ckptdoctor.inspect(path, target=NEW, **options).findings
    (finding,) = (finding for finding in findings if finding.code == code)
    return " ".join(finding.advice)


def legacy(value):
    torch.save(value, buffer := io.BytesIO(), _use_new_zipfile_serialization=False)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("old", "new"), [(b'"dtype"', b'"dtype '), (b"[2]", b"[3]"), (b'"shape"', b'"shade"')]
)
def test_a_broken_safetensors_header_is_not_put_down_to_ranks(old, new):
    data = safetensors.torch.save({"w": torch.ones(2)})
    Path("w.safetensors").write_bytes(data.replace(old, new))
    advice = advice_for("w.safetensors", "corrupt")
    assert "header" in advice and "rank" not in advice


def test_nor_is_a_changed_byte_in_a_pickle():
    Path("a.pt").write_bytes(legacy({"w": torch.ones(2)}).replace(b"ctorch._u", b"\xfftorch._u"))
    assert "rank" not in advice_for("a.pt", "corrupt")


def test_the_pickle_of_one_save_before_the_storages_of_another_is():
    tensors = torch.ones(50), torch.ones(50)
    first, second = map(legacy, tensors)
    keys = b"\x80\x02]"  # the list of storages, which follows the value
    Path("a.pt").write_bytes(first[: first.rindex(keys)] + second[second.rindex(keys) :])
    assert "one rank" in advice_for("a.pt", "corrupt")


def test_so_is_a_storage_of_another_size():
    data = legacy(torch.ones(50))
    Path("a.pt").write_bytes(data[:-208] + legacy(torch.ones(60))[-248:])
    assert "one rank" in advice_for("a.pt", "corrupt")


def test_repair_is_not_advised_for_line_ends_that_it_cannot_mend():
    data = legacy({"w": torch.ones(50)})[:-20]
    Path("a.pt").write_bytes(data.replace(b"\n", b"\r\n"))
    advice = advice_for("a.pt", "line-ends")
    assert "binary mode" in advice and "repair" not in advice


def test_another_hash_may_be_that_of_another_file():
    assert "the hash is that of this" in advice_for("a.pt", "checksum-mismatch", sha256="0" * 64)
    Path("a.pt").write_bytes(Path("a.pt").read_bytes().replace(b"\0\0\x80?" * 2, bytes(8)))
    assert "hash" not in advice_for("a.pt", "checksum-mismatch", deep=True)


@pytest.mark.filterwarnings("ignore")
def test_a_distributed_checkpoint_that_lacks_a_file_is_copied_as_a_whole():
    from torch.distributed import checkpoint

    checkpoint.save({"w": torch.ones(2)}, checkpoint_id="folder", no_dist=True)
    os.remove("folder/.metadata")
    assert "whole folder" in advice_for("folder", "member-missing")


@pytest.mark.skipif(os.name == "nt", reason="a link takes a privilege there")
def test_a_broken_link_outside_the_hub_cache_is_not_fetched_again():
    os.mkdir("model")
    Path("model/config.json").write_text(json.dumps({"model_type": "bert"}))
    os.symlink("../disk/model.safetensors", "model/model.safetensors")
    assert "cache" not in advice_for("model", "link-broken")
    in_cache = Flaw(FlawKind.LINK, "config.json", "it links to ../../blobs/0a1b, which is gone")
    assert "cache --fix" in report_flaw(in_cache).advice[0]
