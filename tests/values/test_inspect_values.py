"""`inspect --values`: its findings, and every container."""

import gzip
import io
import json
import math
import pickle
import struct
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import exports
import jsonschema
import numpy
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from kit import NEW, OLD, ROOT, codes, inspect
from trees import legacy, members_of, model_folder, put, saved, tarred, zipped

import ckptdoctor
from ckptdoctor.model.installation import install_command
from ckptdoctor.report import progress
from ckptdoctor.values import scanning, statistics

pytestmark = pytest.mark.filterwarnings("ignore")
SCHEMA = json.loads((ROOT / "ckptdoctor/report/schema.json").read_text())


def matrix(first=math.nan):
    tensor = torch.arange(1024.0).reshape(32, 32)
    tensor[0, 0] = first
    return tensor


def nan_in(path, **options):
    return {each.key: each.found for each in inspect(path, values=True, **options).values.nan}


def test_nan_is_an_error_with_its_keys_and_counts(doctor):
    put("a.pt", {"model": {"a": matrix(), "b": matrix(1), "c": torch.full((3,), math.nan)}})
    assert doctor("inspect a.pt")[0] == 0
    code, printed = doctor("inspect a.pt --values")
    (file,) = printed["files"]
    (finding,) = file["findings"]
    assert (code, file["verdict"], finding["code"]) == (1, "unusable", "nan-values")
    assert finding["message"] == "4 NaN values in 2 of 3 tensors"
    assert finding["details"] == {"model.a": "1 of 1,024", "model.c": "3 of 3"}
    assert file["values"]["nan"][1] == {"key": "model.c", "found": 3, "elements": 3}


def test_no_conversion_is_offered_for_a_file_with_nan(doctor):
    put("a.pt", {"w": matrix()})
    assert "convert a.pt" in json.dumps(doctor("inspect a.pt", OLD)[1])
    assert "convert a.pt" not in json.dumps(doctor("inspect a.pt --values", OLD)[1])


def test_infinity_is_a_note_and_the_json_stays_valid(cli):
    huge = torch.full((9,), 1e308, dtype=torch.float64)
    put("a.pt", {"mask": torch.tensor([-math.inf, 2]), "best": torch.tensor(math.inf), "h": huge})
    done = cli("inspect", "a.pt", "--values", "--tensors", "--json", "--target", NEW)
    printed = json.loads(done.stdout, parse_constant=pytest.fail)
    jsonschema.validate(printed, SCHEMA)
    (file,) = printed["files"]
    assert (done.returncode, done.stderr) == (0, "")
    assert [(f["code"], f["severity"]) for f in file["findings"]] == [("infinite-values", "note")]
    rows = [(row["max"], row["norm"], row["inf"]) for row in file["tensor_list"]]
    assert rows == [(2, 2, 1), (None, None, 1), (1e308, None, 0)]
    text = cli("inspect", "a.pt", "--values", "--tensors", "--target", NEW).stdout
    assert "mask  [2]  float32  cpu  min 2  max 2  mean 2  norm 2  1 infinite" in text


def test_only_zeros_that_are_not_meant_warn():
    suspect = ["fc.weight", "lm_head.weight", "attn.in_proj_weight", "q.lora_A.weight", "w"]
    meant = """
        q.lora_B.weight q.lora_B.default.weight lora_unet_q.lora_up.weight q.lora_embedding_A
        controlnet_down_blocks.0.weight blocks.0.adaLN_modulation.1.weight attn.bias pos_embed
        fc.weight_mask optimizer.state.fc.weight.exp_avg optimizer.exp_avg.fc.weight
    """.split()  # noqa: SIM905
    value = {key: torch.zeros(4, 4) for key in (*suspect, *meant)}
    value |= {"norm.weight": torch.zeros(4), "one.weight": torch.eye(4) * 1e-45}
    put("a.pt", value | {"empty.weight": torch.zeros(0, 4, 4)})
    file = inspect("a.pt", values=True)
    assert (file.verdict, codes(file, "warning")) == ("loads", ["zero-weights"])
    assert [key for key, _ in file.findings[0].details] == suspect


def big_endian(value):
    members = members_of(saved(value))
    swapped = numpy.frombuffer(members["archive/data/0"], "<f4").astype(">f4").tobytes()
    return zipped(members | {"archive/data/0": swapped, "archive/byteorder": b"big"})


def numpy_file(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def gguf_file(value):
    return exports.gguf(tensor_type=0)[:-68] + value["w"].numpy().tobytes()[:256]


def onnx_file(field, data, element=exports.FLOAT):
    start = exports.field(1, 32, 32) + exports.field(2, element) + exports.field(8, "w")
    return exports.product(start + exports.field(field, data))


def half_as_varints(tensor):
    return b"".join(map(exports.varint, tensor.half().view(torch.uint16).flatten().tolist()))


CONTAINERS = {
    "legacy.pt": legacy,
    "big_endian.pt": big_endian,
    "deflated.pt": lambda value: zipped(members_of(saved(value)), 8),
    "a.pt.gz": lambda value: gzip.compress(saved(value)),
    "a.pth.tar": lambda value: tarred({"a.pt": saved(value)}),
    "a.safetensors": safetensors.torch.save,
    "tensors.pkl": pickle.dumps,
    "arrays2.pkl": lambda value: pickle.dumps({"w": value["w"].numpy()}, 2),
    "arrays5.pkl": lambda value: pickle.dumps({"w": value["w"].numpy().T.astype(">f8")}, 5),
    "arrays.pt": lambda value: saved({"w": numpy.asmatrix(value["w"].numpy())}),
    "a.npz": lambda value: numpy_file(numpy.savez, w=value["w"].numpy(), names=["a", "b"]),
    "b.npz": lambda value: numpy_file(numpy.savez_compressed, w=value["w"].numpy().astype(">f2")),
    "objects.npy": lambda value: numpy_file(numpy.save, {"w": value["w"].numpy()}),
    "raw.onnx": lambda value: onnx_file(9, value["w"].numpy().tobytes()),
    "floats.onnx": lambda value: onnx_file(4, value["w"].numpy().tobytes()),
    "halves.onnx": lambda value: onnx_file(5, half_as_varints(value["w"]), element=10),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_is_read(name):
    put(name, CONTAINERS[name]({"w": matrix()}))
    file = inspect(name, values=True, tensors=True)
    row = file.tensors[0]
    assert row.key.endswith("w") and (row.nan, row.min, row.max, row.mean) == (1, 1, 1023, 512)
    assert "nan-values" in codes(file) and not file.values.unread
    put(name, CONTAINERS[name]({"w": matrix(0)}))
    assert nan_in(name) == {}


def test_gguf_and_onnx_say_what_they_could_not_read():
    put("plain.gguf", gguf_file({"w": matrix()}))
    put("blocks.gguf", exports.gguf())
    assert nan_in("plain.gguf") == {"w": 1}
    file = inspect("blocks.gguf", values=True)
    assert (file.verdict, file.values.unread[0].key) == ("unknown", "w")
    put("w.data", b"\0" * 8 + matrix().numpy().tobytes())
    put("a.onnx", exports.product(exports.tensor(location="w.data", offset=8)))
    put("inner/a.onnx", exports.product(exports.tensor(location="../w.data", offset=8)))
    put("small.onnx", exports.product(exports.tensor(shape=(1,), data=struct.pack("<f", math.nan))))
    assert nan_in("a.onnx") == nan_in("small.onnx") == {"w": 1}
    assert "outside" in inspect("inner/a.onnx", values=True).values.unread[0].reason


def test_programs_and_distributed_checkpoints():
    layer = torch.nn.Linear(32, 32).eval()
    layer.weight.data = matrix()
    torch.jit.script(layer).save("script.pt")
    torch.jit.freeze(torch.jit.script(layer)).save("frozen.pt")
    torch.export.save(torch.export.export(layer, (torch.ones(32),)), "program.pt2")
    dcp.save(layer.state_dict(), checkpoint_id="sharded", no_dist=True)
    for path in ("script.pt", "program.pt2", "sharded"):
        assert nan_in(path) == {"weight": 1}, path
    assert list(nan_in("frozen.pt").values()) == [1]


def test_arrays_in_long_lists_records_and_bundles():
    rows = [numpy.full(8, n, "f4") for n in range(6000)]
    rows[4321][2] = math.nan
    records = numpy.zeros(3, [("count", "i2"), ("limits", ">f8", (2,))])
    records["limits"][1] = math.nan
    put("a.pkl", pickle.dumps({"rows": rows, "records": records}, 4))
    assert nan_in("a.pkl") == {"rows[4321]": 1, "records.limits": 2}
    put("agent.zip", zipped({"data": b"{}", "policy.pth": saved({"w": matrix()})}))
    assert nan_in("agent.zip") == {"policy.pth.w": 1}


def test_nan_in_a_table_is_only_a_note():
    array = pickle.dumps(numpy.array([1, math.nan]), 2)[2:-1]
    put("frame.pkl", b"\x80\x02cpandas.core.frame\nDataFrame\n)\x81" + array + b"b.")
    found = [finding.code for finding in inspect("frame.pkl", values=True).findings]
    assert "missing-values" in found and "nan-values" not in found


def test_what_is_not_read_is_never_passed_in_silence():
    put("meta.pt", {"w": torch.empty(2, device="meta"), "b": torch.ones(2)})
    put("masked.pkl", pickle.dumps(numpy.ma.array([math.nan])))
    put("records.npy", numpy_file(numpy.save, numpy.zeros(2, "f4,f4")))
    put("a.h5", b"\x89HDF\r\n\x1a\n" + bytes(100))
    for name in ("meta.pt", "masked.pkl", "records.npy", "a.h5"):
        file = inspect(name, values=True)
        assert "values-unread" in codes(file, "warning") and not file.checked, name


def test_a_cut_file_has_one_finding_and_its_whole_tensors_are_read():
    put("cut.pt", saved({"a": matrix(), "b": matrix(0)})[:-3000])
    file = inspect("cut.pt", values=True)
    assert [f.code for f in file.findings] == ["truncated", "nan-values"]


def test_only_the_elements_of_a_view_count():
    put("a.pt", {"rest": matrix()[1:], "odd": matrix()[:, 1::2], "column": matrix()[:, 0]})
    assert nan_in("a.pt") == {"column": 1}


def test_huge_views_of_small_storages_take_no_time():
    side = 100_000
    base = torch.ones(3 * side)
    base[1] = math.nan
    expanded = base[:2].expand(10**15 // 2, 2)
    put("a.pt", {"expanded": expanded, "overlapping": base.as_strided([side] * 3, [1, 1, 1])})
    first, second = inspect("a.pt", values=True, tensors=True).tensors
    assert (first.nan, second.nan, second.mean) == (10**15 // 2, 3, 1)
    assert second.norm == pytest.approx(10**7.5)
    assert ckptdoctor.diff("a.pt", "a.pt", deep=True).equal == 2
    put("b.pt", {"overlapping": base.as_strided([side] * 3, [1, 0, 1])})
    refused = ckptdoctor.diff("a.pt", "b.pt", deep=True).differences[-1]
    assert refused.kind == "not-compared" and "limit" in refused.detail


def test_memory_does_not_follow_the_size_of_a_view():
    base = torch.ones(3000, 4000)
    put("a.pt", {"t": base.t(), "part": base[:, ::3], "windows": base.flatten().unfold(0, 999, 1)})
    put("b.pt", {"t": base.t().contiguous() + 1})
    inspect("a.pt")
    tracemalloc.start()
    file = inspect("a.pt", values=True, tensors=True)
    change = ckptdoctor.diff("a.pt", "b.pt", deep=True).changes["t"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [row.mean for row in file.tensors] == [1, 1, 1] and change.largest == 1
    assert peak < base.nbytes / 2


def test_a_tied_tensor_is_read_once(monkeypatch):
    calls, measure = [], statistics.measure
    monkeypatch.setattr(statistics, "measure", lambda *given: calls.append(1) or measure(*given))
    weight = matrix()
    put("a.pt", {"embed": weight, "head": weight.detach()})
    assert nan_in("a.pt") == {"embed": 1, "head": 1} and len(calls) == 1


@pytest.mark.parametrize("how", [{}, {"jobs": 2}, {"executor": ThreadPoolExecutor(2)}])
def test_alike_files_keep_their_own_values(how):
    for step in range(6):
        put(f"run/{step}.pt", {"w": matrix(math.nan if step in (1, 4) else 0)})
    report = ckptdoctor.inspect("run", values=True, target=NEW, **how)
    assert [n for n, file in enumerate(report.files) if file.verdict == "unusable"] == [1, 4]


def test_nan_was_there_in_the_baseline_too():
    put("a.pt", {"w": matrix()})
    assert inspect("a.pt", values=True, baseline=NEW).change == "already-broken"


def test_a_folder_follows_its_files_and_reads_each_once(monkeypatch, doctor):
    model_folder("m", {"a": matrix(0)}, {"b": matrix()})
    read, scan = [], scanning.scan
    monkeypatch.setattr(scanning, "scan", lambda *given: read.append(given[1]) or scan(*given))
    printed = doctor("inspect m --values")[1]
    jsonschema.validate(printed, SCHEMA)
    folder, _, second = printed["files"]
    assert (folder["verdict"], second["verdict"], len(read)) == ("unusable", "unusable", 3)
    member = Path(second["path"]).name
    assert folder["values"]["nan"] == [{"member": member, "key": "b", "found": 1, "elements": 1024}]
    assert codes(inspect("m/pytorch_model.bin.index.json", values=True)) == ["nan-values"]
    ckptdoctor.save_shards([matrix(0), matrix()], "list")
    assert codes(inspect("list/index.json", values=True)) == ["nan-values"]


def test_without_numpy_the_command_to_install_it_is_given(monkeypatch):
    put("a.pt")
    monkeypatch.setitem(sys.modules, "numpy", None)
    with pytest.raises(ckptdoctor.CkptDoctorError) as raised:
        inspect("a.pt", values=True)
    assert install_command("values") in str(raised.value)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_bar_moves_within_one_file(is_terminal, monkeypatch):
    put("a.pt", {"a": matrix(0), "b": matrix(1)})
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    reports = (inspect(path, values=True) for path in ["a.pt"])
    assert len(list(progress.tracked(reports, 1, prints=False, by_reads=True))) == 1
    assert ("50%" in screen.getvalue()) == is_terminal
