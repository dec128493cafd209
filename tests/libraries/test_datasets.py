import json
import sys

import pyarrow
import pytest
from recorded.folders import real, samples

import ckptdoctor
from ckptdoctor.libraries.datasets import features

PLATFORM = "torch==2.13.0,python==3.11,numpy==2.4,os=linux,device=cpu"
OLD, NEW = (f"datasets=={version},{PLATFORM}" for version in ("3.6.0", "4.8.5"))


def codes(path, target=NEW):
    (file,) = ckptdoctor.inspect(path, target=target).files
    return file.verdict, sorted({finding.code for finding in file.findings})


def state(folder):
    return json.loads((folder / "state.json").read_text())


def table(folder, key="_data_files"):
    """As datasets 1.15 and newer read it: every row of the named files."""
    files = (folder / entry["filename"] for entry in state(folder)[key])
    return pyarrow.concat_tables(pyarrow.ipc.open_stream(f.read_bytes()).read_all() for f in files)


def convert(path, target=NEW):
    (outcome,) = ckptdoctor.convert(path, path.with_name("out"), target=target)
    return outcome


def test_train_and_test_get_their_own_rows_back(sample, contents):
    story = sample("datasets-1.0.2/story")
    before = contents(story)
    assert codes(story) == ("unusable", ["dataset-format", "selection-ignored"])
    assert table(story / "train").equals(table(story / "test"))

    assert convert(story).status == "converted"
    out = story.with_name("out")
    rows = {split: table(out / split).to_pylist() for split in ("train", "test")}
    wanted = samples.expected("datasets-1.0.2")["story"]
    assert real.digest(rows) == wanted
    assert state(out / "train")["_format_columns"] is None
    assert state(out / "train")["_fingerprint"] != state(story / "train")["_fingerprint"]
    assert codes(out) == codes(out, f"datasets==1.0.2,{PLATFORM}") == ("loads", [])
    assert contents(story) == before


@pytest.mark.parametrize(("name", "rows"), [("selected", [7, 2, 5]), ("sliced", [3, 4, 5, 6, 7])])
def test_a_selection_keeps_its_order(sample, name, rows):
    folder = sample(f"datasets-1.0.2/{name}")
    assert convert(folder).status == "converted"
    assert table(folder.with_name("out"))["a"].to_pylist() == rows


def test_lists_are_respelled_in_both_places(sample):
    folder = sample("datasets-4.8.5/lists")
    assert convert(folder, OLD).status == "converted"
    out = folder.with_name("out")
    in_arrow = json.loads(table(out).schema.metadata[b"huggingface"])["info"]["features"]
    assert in_arrow == json.loads((out / "dataset_info.json").read_text())["features"]
    assert in_arrow["v"]["_type"] == in_arrow["w"]["feature"]["_type"] == "Sequence"
    assert in_arrow["d"] == [{"x": {"dtype": "int64", "_type": "Value"}}]
    assert table(out).equals(table(folder))


def test_a_column_may_be_named_like_the_key():
    value = {"_type": "Value", "dtype": "int64"}
    root = {"_type": {"_type": "List", "feature": value}}
    respelled = {"_type": {"_type": "Sequence", "feature": value, "length": -1}}
    assert features.with_old_lists(root) == respelled


def test_a_list_of_dicts_is_no_sequence(sample):
    folder = sample("datasets-4.8.5/lists")
    samples.replace(folder / "dataset_info.json", '"List"', '"Sequence"')
    assert codes(folder) == ("fails", ["dataset-layout"])


def test_no_cut_of_an_arrow_file_loads(sample, tmp_path):
    data = next(sample("datasets-4.8.5/built").glob("*-train.arrow")).read_bytes()
    sizes = range(0, len(data), 4)
    for size in sizes:
        (tmp_path / f"{size}.arrow").write_bytes(data[:size])
    files = ckptdoctor.inspect([f"{size}.arrow" for size in sizes], target=NEW).files
    assert {finding.code for file in files for finding in file.findings} == {"truncated"}
    assert {file.verdict for file in files} == {"fails", "unusable"}


def test_a_map_cache_is_needed_only_later(sample):
    folder = sample("datasets-4.8.5/built+no-shard")
    assert codes(folder) == ("loads", ["map-incomplete"])
    samples.cut(next(folder.glob("cache-*")))
    assert codes(folder) == ("unusable", ["map-incomplete", "truncated"])


def test_a_save_that_died_is_not_taken_for_a_dataset(sample):
    folder = sample("datasets-4.8.5/plain")
    for name in ("state.json", "dataset_info.json"):
        (folder / name).unlink()
    assert codes(folder) == ("fails", ["part-missing"])


def test_a_name_in_the_state_leads_nowhere_else(sample, contents, tmp_path):
    folder = sample("datasets-1.0.2/selected", "inner/selected")
    name = state(folder)["_data_files"][0]["filename"]
    (folder / name).rename(tmp_path / name)
    samples.edit_json(folder / "state.json", _data_files=[{"filename": f"../../{name}"}])
    before = contents(tmp_path)
    outcome = convert(folder)
    assert outcome.status == "refused" and "no file inside" in outcome.reason
    assert contents(tmp_path) == before


def test_an_index_past_the_rows_is_refused(sample):
    folder = sample("datasets-1.0.2/selected")
    entry = state(folder)["_data_files"][0] | {"skip": 0, "take": 6}
    samples.edit_json(folder / "state.json", _data_files=[entry])
    outcome = convert(folder)
    assert outcome.status == "refused" and "the index 7" in outcome.reason
    assert not folder.with_name("out").exists()


@pytest.mark.parametrize("name", ["state.json", "dataset_info.json"])
@pytest.mark.parametrize("value", [None, 7, "x", [[]], {"a": [None]}, [{"filename": 3}]])
def test_json_of_any_shape_gets_a_verdict(sample, name, value):
    folder = sample("datasets-1.0.2/selected")
    original = (folder / name).read_text()
    for key in json.loads(original).keys() & {"features", "splits", *state(folder)}:
        (folder / name).write_text(json.dumps(json.loads(original) | {key: value}))
        assert "unreadable" not in codes(folder)[1], key


def test_a_missing_extra_is_named(sample, monkeypatch):
    folder = sample("datasets-4.8.5/plain")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    report = ckptdoctor.inspect(folder, target=NEW)
    assert report.verdict == "unknown" and "ckptdoctor[arrow]" in report.findings[0].message


def test_without_a_reader_nothing_is_said_to_load(sample):
    assert codes(sample("datasets-4.8.5/plain"), PLATFORM) == ("unknown", ["reader-unknown"])
