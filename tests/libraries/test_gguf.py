import struct
from pathlib import Path

import pytest
from exports import gguf
from kit import NEW, codes, inspect

import ckptdoctor

WHOLE = gguf()


def judged(data, name="model.gguf"):
    Path(name).write_bytes(data)
    return inspect(name)


def write_splits(*numbers):
    names = [f"m-{number:05}-of-00004.gguf" for number in numbers]
    for name in names:
        Path(name).write_bytes(gguf(splits=4))
    return names


@pytest.mark.parametrize("name", ["model.gguf", "model.bin", "sha256-0a1b"])
def test_a_whole_file_is_found_under_any_name_and_stays_unknown(name):
    Path(name).write_bytes(WHOLE)
    (file,) = ckptdoctor.inspect(".", target=NEW).files
    assert (file.verdict, codes(file, "warning")) == ("unknown", ["other-format"])
    assert file.facts.tensors.dtypes == (("Q8_0", 1),)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (WHOLE[:-1], "truncated"),
        (WHOLE[:60], "truncated"),
        (gguf(tensor_type=0), "truncated"),
        (WHOLE[:8] + struct.pack("<Q", 1 << 30) + WHOLE[16:], "truncated"),
        (WHOLE[:8] + struct.pack("<Q", 1 << 60) + WHOLE[16:], "corrupt"),
        (WHOLE[:24] + bytes(len(WHOLE)), "corrupt"),
        (WHOLE.replace(b"architecture\x08", b"architecture\x63"), "corrupt"),
        (gguf(version=999), "corrupt"),
        (gguf(alignment=24), "corrupt"),
        (b"XGUF" + WHOLE[4:], "not-a-checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\n", "lfs-pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage(data, code):
    assert codes(judged(data)) == [code]


@pytest.mark.parametrize(
    ("options", "note"), [({"version": 4}, "version 4"), ({"tensor_type": 77}, "77")]
)
def test_what_a_newer_writer_may_write_is_no_damage(options, note):
    file = judged(gguf(**options))
    assert file.verdict == "unknown" and note in file.findings[0].notes[0]


def test_missing_splits_are_reported_once():
    write_splits(2, 4)
    first, last = ckptdoctor.inspect(".", target=NEW).files
    assert (codes(first), codes(last)) == (["part-missing"], [])
    assert "m-00001-of" in first.findings[0].message and "m-00003-of" in first.findings[0].message


def test_the_first_split_fails_with_a_later_one():
    names = write_splits(1, 2, 3, 4)
    assert inspect(names[0]).verdict == "unknown"
    Path(names[2]).write_bytes(gguf(splits=4)[:-5])
    (finding,) = inspect(names[0]).findings
    assert (finding.code, finding.member) == ("truncated", names[2])


def test_a_renamed_split_fails():
    assert codes(judged(gguf(splits=2))) == ["part-missing"]


def test_splits_are_copied_together():
    names = write_splits(1, 2, 3, 4)
    outcomes = ckptdoctor.convert(names, out_dir="out", target=NEW)
    assert "refused" not in [outcome.status for outcome in outcomes]
    assert sorted(path.name for path in Path("out").iterdir()) == names


def test_files_of_the_gguf_package(new_stack):
    new_stack.run("""
        import gguf, numpy
        for name, options in {
            "little": {},
            "big": {"endianess": gguf.GGUFEndian.BIG},
            "split": {"split_max_tensors": 20, "small_first_shard": True},
        }.items():
            writer = gguf.GGUFWriter(name + ".gguf", "llama", **options)
            writer.add_token_list(["a", "bc"])
            writer.add_array("nested", [[1, 2], [3]])
            for kind, (_, size) in gguf.GGML_QUANT_SIZES.items():
                writer.add_tensor(kind.name, numpy.ones((32, size), "uint8"), raw_dtype=kind)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
    """)
    files = ckptdoctor.inspect(".", target=NEW).files
    assert [(file.verdict, file.findings[0].notes) for file in files] == [("unknown", ())] * 5
    for name in ("little.gguf", "big.gguf"):
        assert codes(judged(Path(name).read_bytes()[:-1])) == ["truncated"]
    Path("split-00003-of-00003.gguf").unlink()
    assert codes(inspect("split-00001-of-00003.gguf")) == ["part-missing"]
