import os
import zipfile
from pathlib import Path

import exports
import pytest
import torch
from exports import WEIGHTS, field, graph, node, onnx, product, tensor
from kit import NEW, codes, convert, inspect

import ckptdoctor
from ckptdoctor.formats import detect
from ckptdoctor.libraries.onnxruntime import protobuf
from ckptdoctor.model.assembly import Joined
from ckptdoctor.model.limits import Limit
from ckptdoctor.model.source import Memory, Source
from ckptdoctor.operations import explaining

WHOLE = product()
RUN = """
    import glob, json, numpy, onnxruntime
    results = {}
    for path in glob.glob("**/*.onnx", recursive=True):
        try:
            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:
            results[path] = str(error)
            continue
        given = {"x": numpy.ones((2, 32), "float32"), "c": numpy.array(False)}
        inputs = {each.name: given[each.name] for each in session.get_inputs()}
        results[path] = session.run(None, inputs)[0].tolist()
    print(json.dumps(results))
"""
PRODUCT = [[float(sum(range(column, 1024, 32))) for column in range(32)]] * 2


def write(data, name="model.onnx"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return name


def with_data(folder, location="w.data", ir=8, data=WEIGHTS):
    write(data, os.path.normpath(os.path.join(folder, location)))
    return write(product(tensor(location=location), ir=ir), f"{folder}/model.onnx")


def record_of(data):
    return detect.read(Memory(data)).facts.record


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.onnx", WHOLE), ("export", WHOLE), ("b.onnx", WHOLE[2:] + WHOLE[:2])],
    ids=["named", "unnamed", "reordered"],
)
def test_a_declared_target_finds_a_model_and_leaves_it_unknown(name, data):
    write(data, name)
    (file,) = ckptdoctor.inspect(".", target=NEW).files
    assert (file.verdict, codes(file, "warning")) == ("unknown", ["not-checked"])
    assert file.loader == "onnxruntime.InferenceSession" and file.facts.tensors.bytes == 4096


def test_another_protobuf_is_not_taken_for_a_model():
    write(field(1, 1) + field(2, "hello") + field(3, 4), "event.bin")
    assert not detect.looks_like_checkpoint(Path("event.bin").read_bytes())
    assert inspect("event.bin").verdict == "unknown"


def test_the_wrong_loader(weights):
    assert codes(inspect("weights.pt", loader="onnxruntime")) == ["wrong-loader"]
    assert codes(inspect(write(WHOLE), loader="torch.load")) == ["wrong-loader"]
    torch.save(weights, "saved.onnx")
    assert codes(inspect("saved.onnx")) == ["wrong-loader"]


def test_an_export_in_an_archive_does_not_hide_the_checkpoint(weights):
    with zipfile.ZipFile("both.zip", "w") as archive:
        archive.write("weights.pt")
        archive.writestr("model.onnx", WHOLE)
    assert inspect("both.zip").facts.wrappers[0].member == "weights.pt"


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (WHOLE[:2000], "truncated"),
        (WHOLE[:-6], "truncated"),
        (WHOLE + bytes(9), "corrupt"),
        (WHOLE[:2000].ljust(len(WHOLE), b"\0"), "corrupt"),
        (product(tensor(data=WEIGHTS[:-4])), "corrupt"),
        (product(tensor(element=6, data=b"") + field(5, b"\x81\1" * 1025)), "corrupt"),
        (product(tensor(location="w.data", offset="x")), "corrupt"),
        (product(tensor(location="w.data", length=8)), "corrupt"),
        (product(tensor(location="w\0")), "corrupt"),
        (product(tensor(location="w.data")), "part-missing"),
        (b"", "empty-file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "lfs-pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage(data, code):
    file = inspect(write(data))
    assert [(finding.code, finding.error_text) for finding in file.findings] == [(code, None)]


def test_external_data_must_reach_the_end_of_its_last_tensor():
    assert codes(inspect(with_data("whole"))) == []
    (finding,) = inspect(with_data("cut", data=WEIGHTS[:-1])).findings
    assert (finding.code, finding.member) == ("truncated", "w.data")


def test_data_outside_the_folder_is_not_looked_at_or_copied():
    path = with_data("a/b", "../w.data", data=b"cut")
    assert "onnx-data-outside" in codes(inspect(path), "warning") and not codes(inspect(path))
    assert "outside its folder" in convert(path, "out/b/model.onnx").reason
    assert not Path("out").exists()


def test_weights_are_not_read():
    class Unread(Source):
        def fetch(self, offset, size):
            assert min(offset, self.size - offset) < 1 << 16 and size < 1 << 16
            return bytes(size)

    def opening(number, size):
        return exports.varint(number << 3 | 2) + exports.varint(size)

    size = 1 << 30
    start = field(1, size) + field(2, 2) + opening(9, size)
    start = field(1, node("Relu")) + opening(5, len(start) + size) + start
    start = field(1, 8) + opening(7, len(start) + size) + start
    facts = detect.read(Joined([start, Unread(size), field(8, exports.opset(13))])).facts
    assert facts.tensors.bytes == size and not facts.record.flaws


def test_limits(monkeypatch):
    body = graph([node("Relu")])
    for _ in range(40):
        body = graph([node("If", then_branch=body)])
    assert codes(inspect(write(onnx(body))), "warning") == ["limit-exceeded"]
    monkeypatch.setattr(protobuf, "VALUES", Limit("values", 10))
    assert codes(inspect(write(WHOLE)), "warning") == ["limit-exceeded"]


def test_the_rehearsal_gets_no_file_name_and_no_metadata():
    setting = field(14, field(1, "ort_config") + field(2, "secret"))
    model = record_of(product(tensor(location="secret.data")) + setting).model
    assert "MatMul" in model and "secret" not in model


@pytest.mark.parametrize(
    ("body", "needed"),
    [
        (graph([node("Relu") + field(9, field(1, "note"))]), 4),
        (graph([node("Relu") + field(8, "")]), 4),
        (graph([node("Relu") + field(8, "overload")]), 10),
        (graph([node("If", then_branch=graph([], element=exports.FLOAT8))]), 9),
        (graph([node("Relu")], [tensor(element=23, shape=(2,), data=b"\0")]), 11),
        (graph([node("Relu") + field(99, 1)]), 14),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_the_ir_version_that_a_model_needs(body, needed):
    assert record_of(onnx(body, ir=14)).needs_ir[0] == needed


def test_an_output_never_replaces_external_data():
    first, second = with_data("a"), with_data("b", data=WEIGHTS[::-1])
    assert convert(first, "a/w.data", force=True).status == "refused"
    os.rename(second, "b/other.onnx")
    outcomes = ckptdoctor.convert([first, "b/other.onnx"], out_dir="out", target=NEW, force=True)
    assert [outcome.status for outcome in outcomes] == ["copied", "refused"]
    assert Path("a/w.data").read_bytes() == Path("out/w.data").read_bytes() == WEIGHTS


def test_data_that_goes_along_is_not_called_left_behind(doctor):
    with_data("in")
    assert doctor("convert in --out-dir out")[1]["passed_over"] == []


def test_the_flags_for_tensors_are_refused():
    assert convert(write(WHOLE, "export"), "out.safetensors").status == "refused"


def models_for_release_1_20():
    """Writes them, and gives the code of each one's fault by its path."""
    contrib = {"domains": ["com.microsoft"]}
    shape = tensor("s", exports.INT64, (2,), location="s.data")
    write((2).to_bytes(8, "little") + (32).to_bytes(8, "little"), "s.data")
    cases = {
        "plain": (WHOLE, None),
        "newest": (product(ir=10, version=21), None),
        "ir": (product(ir=11), "onnx-ir-version"),
        "opset": (product(version=22), "onnx-opset"),
        "gelu": (onnx(graph([node("Gelu")]), version=20), None),
        "early_gelu": (onnx(graph([node("Gelu")]), version=19), "onnx-operator"),
        "branch": (exports.branching("Relu"), None),
        "bad_branch": (exports.branching("Nothing"), "onnx-operator"),
        "function": (exports.calling("Relu"), None),
        "bad_function": (exports.calling("Nothing"), "onnx-operator"),
        "contrib": (onnx(graph([node("Gelu", domain="com.microsoft")]), **contrib), None),
        "custom": (onnx(graph([node("Own", domain="own")]), domains=["own"]), "onnx-operator"),
        "kernel": (onnx(graph([node("Erf")], element=exports.DOUBLE)), "onnx-kernel"),
        "shapes": (product(tensor(shape=(16, 64))), "onnx-graph"),
        "external_shape": (onnx(graph([node("Reshape", "xs")], [shape])), "onnx-graph"),
    }
    return {write(data, f"{name}.onnx"): code for name, (data, code) in cases.items()}


def test_the_table_gives_the_same_verdicts_for_a_declared_release():
    paths = models_for_release_1_20()
    files = ckptdoctor.inspect(list(paths), target=f"{NEW},onnxruntime==1.20.1").files
    for file in files:
        if paths[file.path] == "onnx-graph":  # few shapes are followed
            assert file.verdict == "unknown"
        else:
            assert codes(file) == list(filter(None, [paths[file.path]])), file.path
            assert file.verdict == ("fails" if paths[file.path] else "loads"), file.path
    assert inspect("plain.onnx", f"{NEW},onnxruntime==1.2.0").verdict == "unknown"


def test_verdicts_are_what_onnxruntime_does(old_stack):
    paths = models_for_release_1_20()
    real = old_stack.run(RUN)
    for file in ckptdoctor.inspect(list(paths), python=old_stack.python).files:
        code, result = paths[file.path], real[file.path]
        assert [finding.code for finding in file.findings] == ([code] if code else []), file.path
        assert isinstance(result, str) == bool(code)
        if code:
            assert code in [rule.code for rule in explaining.causes(result)]
    assert old_stack.inspect("plain.onnx", rehearsal=False).verdict == "loads"


@pytest.mark.skipif(os.name == "nt", reason="it needs symbolic links")
def test_each_release_is_asked_about_data_outside_the_folder(old_stack, new_stack):
    with_data("store")
    with_data("parent", "../store/w.data")
    write(Path("store/model.onnx").read_bytes(), "link/model.onnx")
    os.mkdir("hub")
    for name in ("link/w.data", "hub/w.data", "hub/model.onnx"):
        os.symlink(f"../store/{os.path.basename(name)}", name)
    paths = [f"{folder}/model.onnx" for folder in ("hub", "link", "parent")]
    for stack, verdicts in (
        (old_stack, ["loads", "loads", "unknown"]),
        (new_stack, ["loads", "fails", "fails"]),
    ):
        real = stack.run(RUN)
        assert [stack.inspect(path).verdict for path in paths] == verdicts
        assert [real[path] == PRODUCT for path in paths] == [v != "fails" for v in verdicts]


@pytest.mark.skipif(os.name == "nt", reason="it needs symbolic links")
def test_a_link_is_not_replaced_where_its_data_would_then_be_refused(new_stack):
    with_data("blobs", ir=99)
    os.mkdir("snapshot")
    for name in ("w.data", "model.onnx"):
        os.symlink(f"../blobs/{name}", f"snapshot/{name}")
    outcome = new_stack.convert("snapshot/model.onnx", None, in_place=True)
    assert outcome.status == "refused" and "links out of the folder" in outcome.reason
    assert new_stack.convert("snapshot/model.onnx", "out/m.onnx", verify=True).status == "converted"


def test_convert_changes_one_byte_and_takes_the_data_along(old_stack):
    write(product(ir=14), "in/whole.onnx")
    with_data("in/external", "inner/w.data", ir=14)
    outcomes = ckptdoctor.convert("in", out_dir="out", python=old_stack.python, verify=True)
    assert [(each.status, each.report.verdict) for each in outcomes] == [("converted", "loads")] * 2
    assert Path("out/whole.onnx").read_bytes() == product(ir=10)
    ckptdoctor.convert("in/external/model.onnx", in_place=True, python=old_stack.python)
    assert sorted(os.listdir("in/external")) == ["inner", "model.onnx", "model.onnx.bak"]
    real = old_stack.run(RUN)
    assert "IR version" in real.pop(os.path.join("in", "whole.onnx"))
    assert list(real.values()) == [PRODUCT] * 3


@pytest.mark.parametrize(
    ("data", "note"),
    [
        (product(ir=14, version=23), "up to opset 21"),
        (onnx(graph([node("Relu")], [tensor(element=23, shape=(2,), data=b"\0")]), 14), "float4"),
    ],
    ids=["opset", "element type"],
)
def test_the_ir_version_stays_where_lowering_is_no_cure(old_stack, data, note):
    outcome = old_stack.convert(write(data), "out.onnx")
    (finding,) = outcome.report.findings
    assert outcome.status == "refused" and not finding.fixes and note in finding.notes[0]
