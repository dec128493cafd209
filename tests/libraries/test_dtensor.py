"""Per-rank files that real processes saved, and folders made of them."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
import torch.distributed.tensor
from kit import INSIDE, NEW, OLD, codes, convert, converted, inspect

import ckptdoctor
from ckptdoctor.report.commands import Invocation, help_for

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the ranks are forked")
CASES = [
    "line2",
    "line3",
    "line4",
    "model2",
    "optim2",
    "sharded_tensor3",
    "grid4",
    "strided4",
    "pipeline4",
]


def save_ranks(python, folder, *sizes):
    command = [python, INSIDE / "save_ranks.py", folder, *map(str, sizes)]
    subprocess.run(command, check=True, timeout=300)
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return save_ranks(sys.executable, tmp_path_factory.mktemp("runs"), 2, 3, 4)


@pytest.fixture
def three(runs, tmp_path):
    return shutil.copytree(runs / "line3", tmp_path / "three")


def assert_same(got, wanted):
    if isinstance(wanted, dict):
        assert list(got) == list(wanted)
        for key in wanted:
            assert_same(got[key], wanted[key])
    elif isinstance(wanted, torch.Tensor):
        assert type(got) in (torch.Tensor, torch.nn.Parameter)
        assert got.dtype == wanted.dtype and torch.equal(got, wanted)
    else:
        assert got == wanted


def edit(folder, change, ranks=(0, 1, 2)):
    for rank in ranks:
        state = torch.load(folder / f"rank{rank}.pt", weights_only=False)
        change(state, rank)
        torch.save(state, folder / f"rank{rank}.pt")


def refusal(folder, **options):
    outcome = convert(folder, **options)
    assert outcome.status == "refused" and not os.path.exists("out.pt")
    return outcome.reason


def only_error(folder):
    (error,) = (finding for finding in inspect(folder).findings if finding.severity == "error")
    return error.code, error.member, error.message


def printed_commands(file):
    lines = (line for lines in help_for(file, Invocation()) for line in lines)
    return [shlex.split(line) for line in lines if line.startswith("ckptdoctor ")]


@pytest.mark.parametrize("case", CASES)
def test_ranks_join_to_the_full_tensors(runs, case):
    assert inspect(runs / case, weights_only=False).verdict == "loads"
    assert_same(converted(runs / case), torch.load(runs / f"{case}.pt"))


def test_the_ranks_of_an_older_torch_join_too(old_stack, tmp_path):
    save_ranks(old_stack.python, tmp_path, 4)
    for case in ("line4", "grid4", "strided4", "pipeline4"):
        assert_same(converted(tmp_path / case), torch.load(tmp_path / f"{case}.pt"))
    file = tmp_path / "line4" / "rank1.pt"
    assert codes(inspect(file, weights_only=False)) == ["mesh-changed"]
    with pytest.raises(AttributeError, match="'DeviceMesh' object has no attribute"):
        torch.load(file)["rows"].clone()


def as_in_2_12(mesh):
    axes = vars(mesh._layout).pop("axes", None)
    if axes:
        shape, stride = zip(*((axis.shape[0], axis.stride[0]) for axis in axes), strict=True)
        vars(mesh._layout).update(shape=shape, stride=stride)
    if mesh._root_mesh:
        as_in_2_12(mesh._root_mesh)


def as_in_2_1(mesh):
    if "_layout" in vars(mesh):
        own = vars(mesh)
        ranks = torch.tensor([[0, 1], [2, 3]], dtype=torch.int32)
        row, column = divmod(own["_rank"], 2)
        lines = {("dp",): ranks[:, column], ("tp",): ranks[row]}
        mesh.__dict__ = {
            "mesh": lines.get(own["_mesh_dim_names"], ranks),
            "_coordinate_on_dim": list(own["_coordinate_on_dim"]),
        }


@pytest.mark.parametrize("respell", [as_in_2_12, as_in_2_1])
def test_meshes_with_the_attributes_of_other_releases(runs, tmp_path, respell):
    def change(state, rank):
        for tensor in state.values():
            respell(tensor._spec.mesh)

    folder = shutil.copytree(runs / "grid4", tmp_path / "grid")
    edit(folder, change, range(4))
    assert_same(converted(folder), torch.load(runs / "grid4.pt"))


def test_parameters_and_ties_are_kept(three):
    joined = converted(three)
    assert joined["embedding"].data_ptr() == joined["head"].data_ptr()
    assert type(joined["parameter"]) is torch.nn.Parameter and joined["parameter"].requires_grad
    assert type(joined["rows"]) is torch.Tensor


def test_the_result_suits_the_target_and_the_flags(runs):
    from safetensors.torch import load_file

    wanted = torch.load(runs / "model2.pt")
    assert inspect(convert(runs / "model2", "old.pt", OLD).output, OLD).verdict == "loads"
    assert_same(torch.load("old.pt"), wanted)
    wide = converted(runs / "line3", cast={"float32": "float64"})
    assert (wide["rows"].dtype, wide["columns"].dtype) == (torch.float64, torch.bfloat16)
    flat = load_file(convert(runs / "model2", "out.safetensors").output)
    assert_same({key: flat[key] for key in wanted}, wanted)


@pytest.mark.parametrize(("case", "words"), [("grid4", "of 4"), ("sharded_tensor3", "of 3")])
def test_a_file_says_its_rank_and_gets_no_command(runs, case, words):
    file = inspect(runs / case / "rank2.pt")
    (note,) = (finding for finding in file.findings if finding.code == "rank-file")
    assert f"rank 2 {words}" in note.message
    assert codes(file) == ["weights-only"] and not printed_commands(file)


def test_a_missing_rank_is_named_and_salvage_lists_what_it_costs(three, runs):
    (three / "rank1.pt").unlink()
    assert only_error(three) == ("rank-missing", None, "rank 1 of 3 is missing from rank*.pt")
    assert "rank 1 of 3" in refusal(three)
    outcome = convert(three, salvage=True)
    lost = {change.key_path for change in outcome.changes if change.what == "lost, and left out"}
    assert lost == {"rows", "columns", "last", "parameter", "embedding", "head"}
    wanted = {k: v for k, v in torch.load(runs / "line3.pt").items() if k not in lost}
    assert_same(torch.load("out.pt"), wanted)


def test_a_cut_file_is_one_fault(three):
    os.truncate(three / "rank1.pt", 300)
    assert only_error(three)[:2] == ("truncated", "rank1.pt")
    assert "rank1.pt is damaged" in refusal(three)


def test_changed_bytes_are_refused(three):
    data = (three / "rank2.pt").read_bytes()
    own = torch.load(three / "rank2.pt")["rows"]._local_tensor.numpy().tobytes()
    (three / "rank2.pt").write_bytes(data.replace(own, bytes(len(own))))
    assert "checksum of rank2.pt" in refusal(three)


@pytest.mark.parametrize("name", ["rank2.pt", "rank7.pt", "rank0 (copy).pt"])
def test_a_rank_twice(three, name):
    shutil.copy(three / "rank0.pt", three / name)
    assert only_error(three)[:2] == ("rank-twice", name)
    assert "rank 0 is here twice" in refusal(three)


@pytest.mark.parametrize("other", ["line2", "line4", "later3", "partial3"])
@pytest.mark.parametrize("name", ["rank0.pt", "rank1.pt"])
def test_a_rank_from_another_run_is_named(three, runs, other, name):
    shutil.copy(runs / other / name, three)
    assert only_error(three)[:2] == ("rank-foreign", name)
    assert f"{name} is from another run" in refusal(three, select="rows", salvage=True)


def test_another_step_alone_shows_another_save(three):
    edit(three, lambda state, rank: state.update(step=101), [2])
    code, member, message = only_error(three)
    assert (code, member) == ("rank-foreign", "rank2.pt") and "its step differs" in message


@pytest.mark.parametrize("key", ["replicated", "large"])
@pytest.mark.parametrize("has_checksums", [True, False])
def test_replicas_must_agree(three, key, has_checksums):
    torch.serialization.set_crc32_options(has_checksums)
    try:
        edit(three, lambda state, rank: state[key]._local_tensor[-1:].add_(1), [1])
    finally:
        torch.serialization.set_crc32_options(True)
    reason = refusal(three)
    assert key in reason and "rank1.pt" in reason


def test_partial_sums_are_refused_unless_dropped(runs):
    assert codes(inspect(runs / "partial2"), "warning") == ["partial-sums"]
    assert "partial sum" in refusal(runs / "partial2")
    assert list(converted(runs / "partial2", drop="sum")) == ["weight"]


def test_values_that_differ_by_rank_need_a_flag_which_is_printed(three, runs):
    def add(state, rank):
        state["rng"] = torch.Generator().manual_seed(rank).get_state()
        state["python rng"] = (3, (rank, 1, 2), None)
        state["args"] = argparse.Namespace(lr=0.1, local_rank=rank)
        state["agreed"] = [float("nan"), {"a": (1, "b")}]
        state["loader"] = {"step": 1.0 if rank else 1}
        if rank == 2:
            state["note"] = "only one rank has it"

    edit(three, add)
    keys = ["rng", '["python rng"]', "args.local_rank", "loader.step"]
    reason = refusal(three, plain=True)
    assert all(key in reason for key in keys)
    assert "loader.step can't be joined" in refusal(three, plain=True, drop=keys[:3])
    changes = convert(three, plain=True, drop=keys).changes
    assert [change.key_path for change in changes if change.what == "dropped"] == keys
    (command,) = printed_commands(inspect(three))
    subprocess.run([sys.executable, "-m", *command, "--target", NEW], check=True)
    joined = torch.load(command[-1])
    assert (joined["args"], joined["note"]) == ({"lr": 0.1}, "only one rank has it")
    assert_same(joined["rows"], torch.load(runs / "line3.pt")["rows"])


def test_a_shared_value_that_differs_must_be_dropped_everywhere(three):
    edit(three, lambda state, rank: state.update(dict.fromkeys("ab", torch.tensor(rank))))
    assert "b can't be joined" in refusal(three, drop="a")


def test_a_value_that_holds_itself(three):
    edit(three, lambda state, rank: state.update(itself=[state]))
    joined = converted(three)
    assert joined["itself"][0] is joined


def test_a_shard_of_the_wrong_size_is_not_placed(three):
    edit(three, lambda state, rank: setattr(state["rows"], "_local_tensor", torch.ones(2, 5)), [0])
    assert "a shard has the shape [2, 5], where its placements give [3, 5]" in refusal(three)


def test_what_else_a_rank_holds_is_accounted_for(three):
    edit(three, lambda state, rank: setattr(state["rows"], "note", "mine"))
    with zipfile.ZipFile(three / "rank1.pt", "a") as archive:
        archive.writestr("rank1/notes.txt", "kept")
    (three / "log.txt").write_text("stays")
    assert "the attribute note of rows would be lost" in refusal(three)
    said = [change.what for change in convert(three, drop_extras=True).changes]
    assert "left out: log.txt" in said and "left out: the attribute note of rows" in said
    assert zipfile.ZipFile("out.pt").read("archive/extra/rank1.pt/notes.txt") == b"kept"


@pytest.mark.parametrize(
    "pattern",
    [
        "{set}_world_size_2_rank_{rank}.pt",
        "{set}-{count:05}-of-00002.bin",
        "rank_{rank}/{set}.pth",
        "{set}_node{rank}_gpu0.pt",
    ],
)
def test_several_sets_become_keys(runs, tmp_path, pattern):
    for name in ("model", "optim"):
        for rank in range(2):
            path = tmp_path / "run" / pattern.format(set=name, rank=rank, count=rank + 1)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(runs / f"{name}2" / f"rank{rank}.pt", path)
    (tmp_path / "run" / "config.json").write_text('{"model_type": "llama"}')
    wanted = {name: torch.load(runs / f"{name}2.pt") for name in ("model", "optim")}
    assert_same(converted(tmp_path / "run"), wanted)
    assert list(converted(tmp_path / "run", select="model")) == ["model"]


def test_the_ranks_of_two_steps_are_not_mixed(runs, tmp_path):
    for rank in range(2):
        shutil.copy(runs / "model2" / f"rank{rank}.pt", tmp_path / f"step{rank}_{rank}.pt")
    assert codes(inspect(tmp_path)) == ["rank-missing"] * 2


def test_the_rank_comes_from_the_content(runs, tmp_path):
    for rank, name in enumerate("cab"):
        shutil.copy(runs / "line3" / f"rank{rank}.pt", tmp_path / f"{name}.pt")
    assert_same(converted(tmp_path), torch.load(runs / "line3.pt"))


def test_without_one_output_each_file_is_on_its_own(three):
    torch.save(argparse.Namespace(), three / "other.pt")
    files = ckptdoctor.inspect(three, target=NEW).files
    assert [file.path for file in files if file.verdict != "loads"] == [str(three / "other.pt")]
    outcomes = ckptdoctor.convert(three, out_dir="copy", target=NEW, weights_only=False)
    assert [outcome.status for outcome in outcomes] == ["copied"] * 4


def test_files_without_shards_are_no_folder_of_ranks(tmp_path):
    for rank in range(2):
        torch.save({"weight": torch.ones(2)}, tmp_path / f"rank{rank}.pt")
    assert len(ckptdoctor.inspect(tmp_path, target=NEW).files) == 2
