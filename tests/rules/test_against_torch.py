"""Verdicts and conversions, held against what real releases do with the same files."""

import pickle
import shutil
import subprocess
from pathlib import Path

import numpy
import own_code
import pytest
import torch
from kit import HERE, INSIDE, SAMPLES, codes
from portrait import outcome

import ckptdoctor
from ckptdoctor.knowledge.collector import handmade, torch_values

CALLS = [{}, {"weights_only": False}]
# In the legacy format torch 1.4 checks sparse indices before it has read them, and may be lucky.
BY_CHANCE = ("sparse.default.pt", "sparse.newest.pt", "sparse.legacy.pt")
TORCH_1_4_LACKS = {"uint16", "conjugated", "csr", "labelled", "subclass", "gelu_tanh", "circular"}


def value_of(path):
    return Path(path).name.partition(".")[0]


def disagreements(files, real, expected):
    return {
        Path(file.path).name: (codes(file), real[path].get("error"))
        for file in files
        if (file.verdict == "loads") != (real[path := Path(file.path)] == expected[path])
        or file.verdict == "unknown"
    }


@pytest.fixture(scope="module")
def as_saved(new_files):
    """What the writer reads back. A file that it can't read holds what its sibling does."""
    loaded = {path: outcome(path, weights_only=False) for path in new_files}
    siblings = {path: path.with_name(f"{value_of(path)}.default.pt") for path in new_files}
    return {p: loaded[p if "portrait" in loaded[p] else siblings[p]] for p in new_files}


@pytest.mark.parametrize("call", CALLS)
def test_verdicts_on_this_release_s_own_files(new_files, as_saved, call):
    real = {path: outcome(path, **call) for path in new_files}
    assert {"error", "portrait"} == {key for each in real.values() for key in each}
    assert not disagreements(ckptdoctor.inspect(new_files, **HERE, **call).files, real, as_saved)


@pytest.mark.parametrize("call", CALLS)
def test_verdicts_and_conversions_upward(old_files, load_in_old, call):
    old_files = [path for path in old_files if path.name not in BY_CHANCE]
    written = load_in_old(old_files)
    old_files = [path for path in old_files if "portrait" in written[path]]
    real = {path: outcome(path, **call) for path in old_files}
    assert not disagreements(ckptdoctor.inspect(old_files, **HERE, **call).files, real, written)

    outcomes = ckptdoctor.convert(old_files, out_dir="out", **HERE, **call)
    for done in outcomes:
        if done.status == "refused":
            assert value_of(done.path) == "circular" or (not call and "weights_only" in done.reason)
        else:
            assert outcome(done.output, **call) == written[Path(done.path)], done.path
    assert sum(done.status == "converted" for done in outcomes) > 10


def test_verdicts_in_torch_1_4(new_files, as_saved, old_python, load_in_old):
    report = ckptdoctor.inspect(new_files, python=old_python, code_paths=[INSIDE])
    assert not disagreements(report.files, load_in_old(new_files), as_saved)


def test_conversions_for_torch_1_4(new_files, as_saved, old_python, load_in_old):
    outcomes = ckptdoctor.convert(new_files, out_dir="out", python=old_python, code_paths=[INSIDE])
    refused = {value_of(done.path) for done in outcomes if done.status == "refused"}
    written = {Path(done.output): Path(done.path) for done in outcomes if done.output}
    assert refused == TORCH_1_4_LACKS
    assert sorted(Path("out").iterdir()) == sorted(written)
    for output, real in load_in_old(list(written)).items():
        assert real == as_saved[written[output]], output


def test_one_output_loads_in_several_targets(new_files, as_saved, old_python, load_in_old):
    source = next(path for path in new_files if path.name == "optimizer.newest.pt")
    (done,) = ckptdoctor.convert(source, "out.pt", python=old_python, target="torch==2.13.0")
    assert load_in_old([done.output])[done.output] == outcome(done.output) == as_saved[source]


def test_the_printed_command_converts_a_feature_cache(cli, old_python, load_in_old, tmp_path):
    cache = Path(shutil.copy(SAMPLES / "torch2.14" / "cached_train", tmp_path))
    before = outcome(cache, weights_only=False)
    assert "version 3" in load_in_old([cache])[cache]["error"]
    said = cli("inspect", "cached_train", "--python", old_python, "--path", SAMPLES)
    assert said.returncode == 1
    assert "error[archive-too-new]" in said.stdout and "numpy._core" in said.stdout
    command = next(line for line in said.stdout.splitlines() if "help:" in line).split("help: ")[1]
    subprocess.run(command, shell=True, check=True, capture_output=True)
    assert load_in_old([cache])[cache] == before and "portrait" in before


@pytest.mark.parametrize(
    "form", ["early tensor", "early variable", "early parameter", "storage view"]
)
def test_tensors_as_they_were_stored_before_torch_1_0(form):
    make, has_its_values = torch_values.forms()[form]
    file = handmade.Checkpoint(legacy=True)
    Path("old.pth").write_bytes(file.write(make(file)))
    (report,) = ckptdoctor.inspect("old.pth", **HERE, weights_only=False, tensors=True).files
    assert report.verdict == "loads" and report.tensors[0].shape == (2,)
    ckptdoctor.convert("old.pth", "new.pkl", **HERE, loader="pickle.load")
    assert has_its_values(pickle.loads(Path("new.pkl").read_bytes()))


def test_files_of_python_2_and_a_gpu():
    release = "torch1.4-python2"
    weights, checkpoint = (SAMPLES / release / n for n in ("gpu_weights.pth", "checkpoint.pth"))
    report = ckptdoctor.inspect([weights, checkpoint], **HERE, weights_only=False)
    assert "python2-strings" in codes(report.files[1])
    assert report.files[1].survey.loads_on == "1.0 to 1.5"  # those that run on Python 2
    assert "UnicodeDecodeError" in outcome(checkpoint, weights_only=False)["error"]
    assert ("python", "2.7") in [origin[:2] for origin in report.files[0].origins]
    target = "torch==2.13.0,device=cpu,numpy==2.4"
    assert codes(ckptdoctor.inspect(weights, target=target).files[0]) == ["device-missing"]

    ckptdoctor.convert([weights, checkpoint], out_dir=".", target=target, weights_only=False)
    loaded = torch.load("checkpoint.pth", weights_only=False)
    assert loaded["by"] == "Zoë" and loaded["mean"].tolist() == [-1, 0, 1]
    assert torch.load("gpu_weights.pth")["fc.bias"].tolist() == [0, 0.125, 0.25]


def test_an_old_model_gets_the_attribute_that_it_needs():
    path = SAMPLES / "torch1.4" / "whole_model.pth"
    (file,) = ckptdoctor.inspect(path, **HERE, weights_only=False).files
    assert codes(file) == ["archive-layout", "module-attribute"]
    assert file.findings[1].key_path == "1"
    ckptdoctor.convert(path, "out.pt", **HERE, weights_only=False)
    model, batch = torch.load("out.pt", weights_only=False), torch.ones(1, 4)
    assert torch.equal(model(batch), torch.nn.functional.gelu(model[0](batch)))


@pytest.mark.filterwarnings("ignore")
def test_torchscript_of_torch_1_4(old_python):
    """Its code has parameters without a default after ones that have one."""
    model = "torch.nn.Sequential(torch.nn.MaxPool2d(1), torch.nn.AdaptiveAvgPool2d(1))"
    subprocess.run(
        [old_python, "-c", f"import torch; torch.jit.script({model}).save('m.pt')"], check=True
    )
    assert ckptdoctor.inspect("m.pt", **HERE).verdict == "loads"
    assert torch.jit.load("m.pt")(torch.ones(1, 1, 2, 2)).item() == 1


def test_layers_keep_their_order_for_python_2():
    torch.save(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh()), "model.pt")
    target = "torch==1.4.0,python==2.7"
    assert "module-order" in codes(ckptdoctor.inspect("model.pt", target=target).files[0])
    ckptdoctor.convert("model.pt", "out.pt", target=target)
    assert type(torch.load("out.pt", weights_only=False)._modules).__name__ == "OrderedDict"


def test_a_memory_format_is_pickled_through_another_module():
    torch.save(torch.channels_last, "format.pt", pickle_protocol=4)
    assert torch.load("format.pt", weights_only=False) is torch.channels_last
    assert ckptdoctor.inspect("format.pt", **HERE, weights_only=False).verdict == "loads"


@pytest.mark.filterwarnings("ignore")
def test_torchscript(old_python):
    model = own_code.Scaled()
    torch.jit.save(torch.jit.trace(model, torch.ones(1, 4)), "model.pt")
    assert ckptdoctor.inspect("model.pt", **HERE).verdict == "loads"
    assert "archive-too-new" in codes(ckptdoctor.inspect("model.pt", python=old_python).files[0])
    (refused,) = ckptdoctor.convert("model.pt", "out.pt", python=old_python)
    assert refused.status == "refused" and "--state-dict" in refused.reason
    ckptdoctor.convert("model.pt", "out.pt", python=old_python, state_dict=True)
    assert outcome("out.pt")["portrait"][2] == outcome_of_value(model.state_dict())


def outcome_of_value(value):
    torch.save(value, "expected.pt")
    return outcome("expected.pt")["portrait"][2]


def test_the_line_that_allows_numpy_2_s_names_works_with_numpy_1(old_stack):
    torch.save({"state": numpy.arange(3, dtype="uint32")}, "random.pth")
    advice = [
        line for finding in old_stack.inspect("random.pth").findings for line in finding.advice
    ]
    (line,) = [line for line in advice if "add_safe_globals" in line]
    code = line[line.index("import ") :] + "\nprint(torch.load('random.pth')['state'].tolist())"
    assert old_stack.run(code) == [0, 1, 2]
