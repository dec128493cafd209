import json
import os
import pickle
import sys
from pathlib import Path

import pytest
import torch
from recorded.folders import samples
from trees import needs_links

from ckptdoctor.conversion import quarantine
from ckptdoctor.model.errors import Unreadable, UsageError
from ckptdoctor.operations import files_in_use

PLATFORM = "torch==2.13.0,python==3.11,numpy==2.4,os=linux,device=cpu"
OLDER = f"datasets==3.6.0,transformers==4.40.2,tokenizers==0.19.1,{PLATFORM}"
UNKNOWN = 3  # the exit code for a healthy model, as a declared target has no library to ask
AT_ONCE = ("--fix", "--idle", "0")


def codes(answer):
    found = (finding["code"] for file in answer["files"] for finding in file["findings"])
    return sorted(code for code in found if code != "not-checked")


def actions(answer, verb):
    return sorted(Path(a["path"]).name for a in answer["actions"] if a["action"] == verb)


@pytest.fixture
def home(tmp_path, sample, repository):
    """Three repositories and a datasets cache."""
    files = [*sample("transformers-5.24.1/safe", ".model").iterdir()]
    files.append(sample("tokenizers-0.23.3/bpe/tokenizer.json", ".model/tokenizer.json"))
    for name in ("a", "b", "c"):
        repository(name, files, tmp_path / "home" / "hub")
    sample("datasets-4.8.5/built", "home/datasets/tally/default/1.0.0")
    return tmp_path / "home"


def snapshot(home, name):
    return next(home.glob(f"hub/*--{name}/snapshots/*"))


def built(home):
    return home / "datasets/tally/default/1.0.0"


def test_a_healthy_cache_has_no_finding_and_stays_as_it_is(home, cache, contents):
    before = contents(home)
    code, answer = cache(home, "--deep", *AT_ONCE)
    assert (code, codes(answer), answer["actions"]) == (UNKNOWN, [], [])
    (found,) = answer["caches"]
    assert [entry["verdict"] for entry in found["entries"]] == ["loads", *["unknown"] * 3]
    assert found["size"] == sum(entry["size"] for entry in found["entries"])
    assert contents(home) == before and not (home / quarantine.NAME).exists()


@needs_links
def test_faults_are_named_set_aside_and_restored(home, cache, contents):
    (snapshot(home, "a") / "tokenizer.json").resolve().unlink()
    samples.cut(snapshot(home, "b") / "model.safetensors")
    with open(snapshot(home, "c") / "model.safetensors", "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"flip")
    (home / "hub/models--own--a/blobs" / f"{'d' * 64}.incomplete").write_bytes(b"half")
    samples.cut(shard := min(built(home).glob("cache-*")), 8)
    (built(home) / "tmpab12cd_e").write_bytes(b"\xff\xff")
    before = contents(home)

    shallow = ["leftover", "leftover", "link-broken", "truncated", "truncated"]
    code, answer = cache(home)
    assert (code, codes(answer)) == (1, shallow)
    assert codes(cache(home, "--deep")[1]) == ["checksum-mismatch"] * 2 + shallow
    planned = cache(home, "--deep", "--dry-run", *AT_ONCE)[1]
    assert contents(home) == before

    code, answer = cache(home, "--deep", *AT_ONCE)
    assert (code, codes(answer)) == (UNKNOWN, ["map-incomplete"])
    gone = {path.name for path in before.keys() - contents(home).keys()}
    assert gone == set(actions(planned, "set aside")) and shard.name in gone
    assert len(before) - len(contents(home)) == 8  # two of them are the blobs behind links

    assert cache("restore", home)[0] == 0
    assert contents(home) == before and not (home / quarantine.NAME).exists()


def test_conversion_leaves_blobs_alone_and_is_undone(home, cache, contents):
    before = contents(home)
    code, answer = cache(home, *AT_ONCE, target=OLDER)
    assert (code, codes(answer)) == (UNKNOWN, [])
    assert actions(answer, "converted") == ["1.0.0", *["tokenizer.json"] * 3]
    after = contents(home)
    assert all(after[path] == data for path, data in before.items() if "blobs" in path.parts)
    assert cache(home, "--deep", *AT_ONCE, target=OLDER)[1]["actions"] == []

    cache("restore", home)
    assert contents(home) == before
    assert cache("restore", home)[1]["actions"] == []
    assert actions(cache("purge", home)[1], "deleted").count("tokenizer.json") == 3
    assert contents(home) == before and not (home / quarantine.NAME).exists()


def test_only_purge_deletes(home, cache, contents):
    samples.cut(next(built(home).glob("*-train.arrow")))
    assert actions(cache(home, *AT_ONCE)[1], "set aside") == ["1.0.0"]
    assert cache(home)[1]["caches"][0]["quarantined"] > 0
    cache("purge", home, "--dry-run")
    assert len(list(quarantine.items(str(home)))) == 1
    assert "1 item" in cache("purge", home, text=True)[1]
    assert not built(home).exists() and not (home / quarantine.NAME).exists()


def test_the_folder_that_was_named_can_itself_be_set_aside(home, cache, contents):
    samples.cut(next(built(home).glob("*-train.arrow")))
    before = contents(home)
    cache(built(home), *AT_ONCE)
    assert not built(home).exists()
    cache("restore", built(home))
    assert contents(home) == before


def test_what_a_download_would_not_cure_stays(home, cache, contents):
    samples.edit_json(snapshot(home, "a") / "config.json", model_type="unheard-of")
    before = contents(home)
    code, answer = cache(home, *AT_ONCE)
    assert (code, codes(answer), len(actions(answer, "left"))) == (1, ["model-type"], 1)
    assert contents(home) == before


def test_a_file_that_matches_its_hash_stays(cache, repository, tmp_path):
    (odd := tmp_path / "notes.pth").write_text("These are no weights.")
    repository("odd", [odd])
    assert actions(cache("hub", *AT_ONCE)[1], "left") == [odd.name]
    assert actions(cache(".", *AT_ONCE)[1], "set aside") == []


def test_a_bad_shard_goes_and_its_index_stays(sample, cache):
    folder = sample("transformers-5.24.1/safe-shards", "top/unet")
    (folder / "config.json").unlink()
    samples.cut(shard := min(folder.glob("model-*")))
    answer = cache("top", *AT_ONCE)[1]
    assert (actions(answer, "set aside"), codes(answer)) == ([shard.name], ["part-missing"])


def test_files_that_a_state_names_stay(sample, cache, contents, tmp_path):
    folder = sample("datasets-1.0.2/story", "top/story")
    for split, name in {"train": "cache-0123456789abcdef.arrow", "test": "tmpab12cd_e"}.items():
        (folder / split / "indices.arrow").rename(folder / split / name)
        samples.replace(folder / split / "state.json", r"indices\.arrow", name)
    unfinished = sample("datasets-4.8.5/plain", "top/plain.incomplete")
    before = contents(tmp_path / "top")
    code, answer = cache("top", *AT_ONCE, target=f"datasets==1.10.0,{PLATFORM}")
    assert (code, actions(answer, "left")) == (0, [unfinished.name])
    assert contents(tmp_path / "top") == before


def test_an_open_file_is_left_alone(home, cache):
    with open(built(home) / "tmpab12cd_e", "wb") as file:
        assert actions(cache(home, "--fix")[1], "left") == ["tmpab12cd_e"]
        if files_in_use._is_open_for_writing(
            file.name
        ):  # here the system can tell, whatever the age
            assert actions(cache(home, *AT_ONCE)[1], "left") == ["tmpab12cd_e"]
    assert actions(cache(home, *AT_ONCE)[1], "set aside") == ["tmpab12cd_e"]


def test_where_writers_are_out_of_sight_age_decides(home, cache, monkeypatch):
    monkeypatch.setattr(files_in_use, "_is_open_for_writing", lambda path: None)
    (file := built(home) / "tmpab12cd_e").touch()
    assert actions(cache(home, "--fix")[1], "left") == [file.name]
    os.utime(file, (0, 0))
    assert actions(cache(home, "--fix")[1], "set aside") == [file.name]


@pytest.mark.skipif(sys.platform == "win32", reason="the libraries lock in another way there")
@pytest.mark.parametrize(
    ("partial", "lock"),
    [
        ("hub/models--own--a/blobs/e7.0a1b2c3d.incomplete", "hub/.locks/models--own--a/e7.lock"),
        ("datasets/tally/2.0.0.incomplete/part", "datasets/tally/2.0.0_builder.lock"),
    ],
)
def test_a_held_lock_is_respected(home, cache, partial, lock):
    import fcntl

    (home / partial).parent.mkdir(exist_ok=True)
    (home / partial).write_bytes(b"half")
    with open(home / lock, "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert len(actions(cache(home, *AT_ONCE)[1], "left")) == 1
        assert (home / partial).exists()
    cache(home, *AT_ONCE)
    assert not (home / partial).exists()


def test_the_variables_say_where_the_caches_are(home, cache, tmp_path, monkeypatch):
    assert cache()[1]["caches"] == []
    (tmp_path / "cache-home/torch/hub").mkdir(parents=True)
    (tmp_path / "results/joblib").mkdir(parents=True)
    monkeypatch.setenv("HF_HOME", str(home))
    monkeypatch.setenv("HF_DATASETS_CACHE", str((home / "datasets").rename(tmp_path / "rows")))
    assert {found["kind"]: Path(found["path"]).name for found in cache()[1]["caches"]} == {
        "Hugging Face hub": "hub",
        "datasets": "rows",
        "torch hub": "torch",
        "joblib": "joblib",
    }


def test_torch_hub_files_are_checked_but_never_rewritten(cache, contents, tmp_path):
    (folder := tmp_path / "torch/hub/checkpoints").mkdir(parents=True)
    torch.save({"w": torch.ones(3)}, folder / "net-0badc0de.pth")
    before = contents(folder)
    old = "torch==1.4.0,python==3.6,numpy==1.19.5,os=linux,device=cpu"
    assert actions(cache("torch", *AT_ONCE, target=old)[1], "left") == ["net-0badc0de.pth"]
    assert contents(folder) == before
    (folder / f"big.pth.{'a' * 32}.partial").write_bytes(b"PK")
    assert codes(cache("torch", "--deep")[1]) == ["checksum-mismatch", "leftover"]
    assert cache("torch", "--deep", *AT_ONCE)[0] == 0 and contents(folder) == before
    samples.cut(folder / "net-0badc0de.pth", 900)
    assert actions(cache("torch", *AT_ONCE)[1], "set aside") == ["net-0badc0de.pth"]


def test_one_bad_joblib_result_goes_and_the_rest_stay(cache, tmp_path):
    (function := tmp_path / "joblib/module/square").mkdir(parents=True)
    (function / "func_code.py").write_text("def square(x): ...")
    results = {"a": pickle.dumps([4] * 50), "b": pickle.dumps([9] * 50)[:-20]}
    results["c"] = b"\x80\x02cown_module\nResult\n)\x81."
    for letter, data in results.items():
        (function / (letter * 32)).mkdir()
        (function / (letter * 32) / "output.pkl").write_bytes(data)
    (function / ("a" * 32) / "output.pkl.thread-1-pid-2").write_bytes(b"\x80")
    answer = cache("joblib", *AT_ONCE)[1]
    assert actions(answer, "set aside") == ["b" * 32, "output.pkl.thread-1-pid-2"]


def test_other_peoples_temporary_files_are_no_leftovers(cache, tmp_path):
    (tmp_path / "notes/draft.incomplete").mkdir(parents=True)
    for name in ("tmpab12cd_e", "film.partial", "draft.incomplete/page"):
        (tmp_path / "notes" / name).write_text("mine")
    assert cache("notes", *AT_ONCE)[1]["actions"] == []


def test_a_note_leads_nowhere_outside(home, cache):
    (built(home) / "tmpab12cd_e").touch()
    cache(home, *AT_ONCE)
    note = next((home / quarantine.NAME).glob("*/note.json"))
    note.write_text(json.dumps(json.loads(note.read_text()) | {"path": "../escaped"}))
    with pytest.raises(Unreadable, match="inside"):
        cache("restore", home)
    assert not (home.parent / "escaped").exists()


def test_the_report_names_the_entry_and_the_next_step(home, cache):
    samples.cut(snapshot(home, "b") / "model.safetensors")
    code, text = cache(home, text=True)
    (row,) = (line for line in text.splitlines() if " fails  " in line)
    assert code == 1 and "models--own--b" in row and "truncated" in row
    assert text.count("error[truncated]") == 1 and text.rstrip().endswith("--fix")
    with pytest.raises(UsageError):
        cache("nowhere")
