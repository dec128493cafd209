import itertools
import pickle
import shutil
import zipfile

import pytest
import torch
import values
from hypothesis import given
from hypothesis import strategies as st

import ckptdoctor
from ckptdoctor.formats import chunks
from ckptdoctor.formats.chunks import Box

WRITERS = ("torch2.6", "torch2.13")
TARGET = "torch==2.13.0,python==3.11,numpy==2.4.6,os=linux,device=cpu"


def codes(report):
    return [finding.code for finding in report.findings if finding.effect != "loads"]


@pytest.fixture
def folder(saved_by, tmp_path):
    return shutil.copytree(saved_by("torch2.13", "torch-distributed"), tmp_path / "step")


def joined(folder, output, **options):
    options = {"target": TARGET, "loader": "torch.load"} | options
    (outcome,) = ckptdoctor.convert(folder, output, **options)
    return outcome


def edit_metadata(folder, edit):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    edit(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


@pytest.mark.parametrize("writer", WRITERS)
def test_shards_become_one_file(writer, saved_by, tmp_path):
    assert joined(saved_by(writer, "torch-distributed"), tmp_path / "a.pt").status == "converted"
    torch.testing.assert_close(
        torch.load(tmp_path / "a.pt"), values.training_state(), rtol=0, atol=0
    )


@pytest.mark.filterwarnings("ignore")
def test_other_values_are_kept_as_torch_keeps_them(tmp_path):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint import format_utils

    shared = [1.5] * 40
    state = {
        "numbers": (list(range(3000)), shared, shared, {"text", 3}, torch.ones(2)),
        "state": {0: {"empty": torch.zeros(0, 3)}, 1: [torch.ones(2).to(torch.uint16), None]},
    }
    checkpoint.save(state, checkpoint_id=tmp_path / "step", no_dist=True)
    format_utils.dcp_to_torch_save(tmp_path / "step", tmp_path / "theirs.pt")
    assert joined(tmp_path / "step", tmp_path / "ours.pt").status == "converted"
    ours, theirs = (torch.load(tmp_path / name) for name in ("ours.pt", "theirs.pt"))
    assert repr(ours) == repr(theirs)
    assert ours["numbers"][1] is ours["numbers"][2]


def test_a_missing_shard_is_named_with_what_it_loses(folder, judged, tmp_path):
    (folder / "__1_0.distcp").unlink()
    (finding,) = judged(folder).findings
    assert (finding.code, finding.member) == ("member-missing", "__1_0.distcp")
    assert "model.rows" in dict(finding.details)["lost"]
    assert joined(folder, tmp_path / "a.pt").status == "refused"


def test_salvage_keeps_what_lies_before_a_cut(folder, judged, tmp_path):
    shard = folder / "__1_0.distcp"
    shard.write_bytes(shard.read_bytes()[: shard.stat().st_size // 2])
    assert codes(judged(folder)) == ["truncated"]
    assert joined(folder, tmp_path / "a.pt", salvage=True).status == "converted"
    kept, whole = torch.load(tmp_path / "a.pt")["model"], values.training_state()["model"]
    assert 0 < len(kept) < len(whole)
    assert all(torch.equal(kept[key], whole[key]) for key in kept)


def test_a_changed_number_is_found_and_not_converted(folder, judged, tmp_path):
    shard, number = folder / "__0_0.distcp", torch.tensor([6.0, 7.0]).numpy().tobytes()
    shard.write_bytes(shard.read_bytes().replace(number, bytes(8)))
    assert codes(judged(folder, deep=True)) == ["checksum-mismatch"]
    assert "checksum" in joined(folder, tmp_path / "a.pt").reason


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda path: path.unlink(), "member-missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps({})), "corrupt"),
        (lambda path: path.write_bytes(b""), "corrupt"),
    ],
)
def test_damaged_metadata(damage, code, folder, judged):
    damage(folder / ".metadata")
    assert codes(judged(folder)) == [code]


def _drop_a_chunk(metadata):
    metadata.state_dict_metadata["model.rows"].chunks.pop()


def _leave_the_folder(metadata):
    next(iter(metadata.storage_data.values())).relative_path = "../other.distcp"


def _shift_a_part(metadata):
    min(metadata.storage_data.values(), key=lambda place: place.offset).offset += 1


def _collide(metadata):
    metadata.planner_data["model.rows"] = ("model", "columns")


@pytest.mark.parametrize("edit", [_drop_a_chunk, _leave_the_folder, _shift_a_part, _collide])
def test_metadata_that_is_wrong(edit, folder, judged):
    edit_metadata(folder, edit)
    assert codes(judged(folder)) == ["corrupt"]


def test_compressed_shards(folder, judged):
    def compress(metadata):
        next(iter(metadata.storage_data.values())).transform_descriptors = ["stream.zstd/1"]

    edit_metadata(folder, compress)
    assert [judged(folder, torch=v).verdict for v in ("2.6.0", "2.7.0")] == ["fails", "unknown"]


def test_metadata_that_an_older_torch_lacks_names_for(folder, judged):
    assert codes(judged(folder, torch="2.4.0")) == []
    finding = judged(folder, torch="2.3.0").findings[0]
    assert (finding.code, finding.member) == ("name-missing", ".metadata")
    assert finding.flags == ("--loader", "torch.load")
    assert codes(judged(folder, torch="1.13.0")) == ["loader-missing"]


def test_a_shard_alone_is_not_taken_for_a_repairable_archive(folder, judged):
    (finding,) = judged(folder / "__0_0.distcp", "torch.load").findings
    assert (finding.code, finding.fixes) == ("wrong-loader", ())


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 2, *[st.integers(1, 3)] * 2), max_size=4))
def test_boxes_tile_if_each_element_lies_in_one(corners):
    boxes = [Box(corner[:2], corner[2:]) for corner in corners]
    cells = [cell for box in boxes for cell in itertools.product(*(range(*s) for s in box.spans()))]
    assert chunks.tile(boxes, (2, 3)) == (sorted(cells) == [*itertools.product(range(2), range(3))])


def rezipped(path, output, edit):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(output, "w") as new:
        for name in old.namelist():
            if (data := edit(name, old.read(name))) is not None:
                new.writestr(name, data)
    return output


@pytest.mark.parametrize(
    ("writer", "verdicts"),
    [
        ("torch2.6", ["fails", "fails", "loads", "loads", "loads", "loads"]),
        ("torch2.13", ["fails", "fails", "fails", "fails", "unknown", "loads"]),
    ],
)
def test_programs_by_release(writer, verdicts, saved_by, judged):
    path, readers = (
        saved_by(writer, "torch-program.pt2"),
        ("2.0", "2.5", "2.6", "2.8", "2.9", "2.14"),
    )
    assert [judged(path, torch=reader).verdict for reader in readers] == verdicts


@pytest.mark.parametrize(
    ("suffix", "edit", "code"),
    [
        ("weight_0", lambda data: None, "member-missing"),
        ("weight_0", lambda data: data[:-4], "corrupt"),
        ("model.json", lambda data: data[:-4], "corrupt"),
        ("model.pt", lambda data: data[:200], "truncated"),
        ("archive_version", lambda data: b"1", "export-schema"),
        ("model.json", lambda data: data.replace(b'"major": 8', b'"major": 7'), "export-schema"),
        ("weights_config.json", lambda data: data.replace(b"cpu", b"cuda"), "device-missing"),
        ("model.json", lambda data: data.replace(b"aten.relu", b"mine.relu"), "name-unknown"),
    ],
)
def test_a_changed_program_is_one_that_torch_refuses(
    suffix, edit, code, saved_by, judged, tmp_path
):
    path = rezipped(
        saved_by("torch2.13", "torch-program.pt2"),
        tmp_path / "a.pt2",
        lambda name, data: edit(data) if name.endswith(suffix) else data,
    )
    assert codes(judged(path)) == [code]
    with pytest.raises(Exception):  # noqa: B017 (its type differs with the fault)
        torch.export.load(path)


def test_an_output_with_a_torch_suffix_joins_a_distributed_checkpoint(saved_by, tmp_path):
    folder = saved_by("torch2.13", "torch-distributed")
    (done,) = ckptdoctor.convert(folder, tmp_path / "one.pt", target="torch==2.13.0")
    assert done.status == "converted" and torch.load(done.output)
