"""Random commands on generated trees, with a failure at a random write.

Only the named outputs change, and every value can still be read from somewhere. Each value is a
word of its own, stored as text or as the bytes of a tensor.
"""

import contextlib
import gzip
import io
import json
import os
import pickle
import re
import shutil
import signal
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import pytest
import torch
import trees
from kit import NEW, OLD
from trees import legacy, members_of, put, saved, snapshot, tarred, zipped
from typer.testing import CliRunner

from ckptdoctor.cli.main import application
from ckptdoctor.model.errors import CkptDoctorError

hypothesis = pytest.importorskip("hypothesis")
from hypothesis import stateful  # noqa: E402
from hypothesis import strategies as st  # noqa: E402

WORD = re.compile(rb"<(?:kept|droppable) \d+>")
FOLDERS = ("", "a/", "a/b/", "c/")
FILE_KINDS = (
    "zip", "legacy", "pickle", "gzip", "added member", "comment", "two saves", "two legacy saves",
    "tar bundle", "zip bundle", "repacked", "no directory", "notes",
)  # fmt: skip
FOLDER_KINDS = ("model", "sharded model", "unpacked", "hub repository")
FLAGS = ("--force", "--no-backup", "--dry-run")
EDITS = ("", "", "", "--drop spare", "--rename-key w=weight", "--plain", "--format legacy")
failures = st.none() | st.tuples(st.integers(1, 25), st.sampled_from(sorted(trees.FAILURES)))
choices = st.integers(0, 1000)


def words_in(data):
    """Looks inside gzip and zip, with readers that are not the product's."""
    found = set(WORD.findall(data))
    with contextlib.suppress(OSError, EOFError):
        found |= words_in(gzip.decompress(data)) if data[:2] == b"\x1f\x8b" else set()
    with contextlib.suppress(zipfile.BadZipFile, ValueError):
        found |= {word for member in members_of(data).values() for word in words_in(member)}
    return found


def words_of(tree, paths=None):
    files = (tree[path] for path in (tree if paths is None else paths))
    return {word for data in files if isinstance(data, bytes) for word in words_in(data)}


def real(path):
    """The relative path of a directory entry, with the links on the way to it resolved."""
    place = (
        Path(path).resolve()
        if Path(path).is_dir()
        else Path(path).parent.resolve() / Path(path).name
    )
    return Path(os.path.relpath(place, Path.cwd().resolve())).as_posix()


def reached_from(source):
    """By the path under the source: the real path of every file that following links leads to."""
    if not os.path.isdir(source):
        return {Path(source).name: real(source)}
    found, seen = {}, set()
    for parent, folders, names in os.walk(source, followlinks=True):
        if (place := os.path.realpath(parent)) in seen:
            folders.clear()
        seen.add(place)
        for name in (*names, *folders):
            path = os.path.join(parent, name)
            found[Path(path).relative_to(source).as_posix()] = real(path)
    return found


def inputs_of(source):
    """An index stands for its shards too, and a shard for its index."""
    found = reached_from(source)
    if "index" in source or "-of-" in source:
        beside = reached_from(Path(source).parent)
        found |= {name: path for name, path in beside.items() if "pytorch_model" in name}
    return found


def named_outputs(source, how, output):
    """The real paths that a command may write: the output, and the inputs' names under it."""
    inputs = inputs_of(source)
    if how == "--in-place":
        return {real(source), *inputs.values()}
    own = Path(real(source)).name
    names = {
        *inputs,
        *(f"{top}/{name}" for top in (own, Path(source).name) for name in ("", *inputs)),
    }
    places = {output, *(f"{output}/{name}" for name in names)}
    if how == "-o" and os.path.isdir(source):  # it names the one thing that is in the folder
        places |= {f"{output}/{name.split('/', n)[-1]}" for name in inputs for n in range(1, 6)}
    elif how == "-o" and "index" in source:
        places |= {Path(output).parent / name for name in inputs}
    return set(map(real, places))


def run(words):
    """Gives the outcomes, or None where the command ended without a report."""
    with mock.patch.object(signal, "signal"), contextlib.suppress(CkptDoctorError, OSError):
        command = application(words[0])
        done = CliRunner().invoke(command, [*words, "--json"], catch_exceptions=False)
        return json.loads(done.stdout) if done.stdout.startswith("{") else None
    return None


class Commands(stateful.RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home, self.top, self.count = os.getcwd(), tempfile.mkdtemp(), 0
        os.chdir(self.top)

    def teardown(self):
        os.chdir(self.home)
        shutil.rmtree(self.top)

    def word(self, kind="kept"):
        self.count += 1
        return f"<{kind} {self.count}>".encode()

    def value(self, key="w"):
        words = {key: self.word(), "spare" if key == "w" else f"{key}2": self.word("droppable")}
        return {name: torch.tensor(list(word), dtype=torch.uint8) for name, word in words.items()}

    def file_of(self, kind):
        value, other = self.value(), self.word()
        data = saved(value)
        makers = {
            "zip": lambda: ("pt", data),
            "legacy": lambda: ("pth", legacy(value)),
            "pickle": lambda: ("pkl", pickle.dumps({"w": other, "spare": None}, 5)),
            "gzip": lambda: ("pt", gzip.compress(data)),
            "added member": lambda: ("pt", zipped(members_of(data) | {"archive/vocab": other})),
            "comment": lambda: ("pt", zipped(members_of(data), comment=other)),
            "two saves": lambda: ("pt", data + saved(self.value())),
            "two legacy saves": lambda: ("pt", legacy(value) + legacy(self.value())),
            "tar bundle": lambda: ("ckpt", tarred({"config.yaml": other, "weights.ckpt": data})),
            "zip bundle": lambda: ("pt", zipped({"README": other, "best.pt": legacy(value)})),
            "repacked": lambda: (
                "pt",
                zipped({f"x/{n}": m for n, m in members_of(data).items()} | {"y": other}, 8),
            ),
            "no directory": lambda: ("pt", data[: data.index(b"PK\1\2")]),
            "notes": lambda: ("txt", other),
        }
        return makers[kind]()

    def add_folder(self, kind, path):
        if kind == "model":
            trees.model_folder(path, self.value())
        elif kind == "sharded model":
            trees.model_folder(path, self.value(), self.value("v"))
            put(f"{path}/optimizer.pt", self.value())
        elif kind == "unpacked":
            for name, data in members_of(saved(self.value())).items():
                put(f"{path}/{name.partition('/')[2]}", data)
        else:
            put(f"{path}/refs/main", "a" * 40)
            put(f"{path}/snapshots/{'a' * 40}/weights.pt", self.value())
            put(f"{path}/snapshots/{'a' * 40}/openvino_model.bin", b"\1" + self.word())
        put(f"{path}/notes.txt", self.word())

    @stateful.initialize(
        things=st.lists(
            st.tuples(st.sampled_from(FILE_KINDS + FOLDER_KINDS * 2), st.sampled_from(FOLDERS)),
            min_size=2,
            max_size=5,
        ),
        links=st.lists(st.tuples(choices, st.sampled_from(FOLDERS), st.booleans()), max_size=2),
    )
    def make_tree(self, things, links):
        for number, (kind, folder) in enumerate(things):
            if kind in FOLDER_KINDS:
                self.add_folder(kind, f"{folder}m{number}")
            else:
                suffix, data = self.file_of(kind)
                put(f"{folder}f{number}.{suffix}", data)
        for number, (choice, folder, is_hard) in enumerate(links):
            target = self.pick(choice)
            link = Path(f"{folder}link{number}{Path(target).suffix}")
            link.parent.mkdir(parents=True, exist_ok=True)
            if is_hard and os.path.isfile(target):
                os.link(os.path.realpath(target), link)
            elif trees.CAN_LINK:
                link.symlink_to(os.path.relpath(target, link.parent))

    def pick(self, choice):
        paths = sorted(path for path in snapshot() if ".ckptdoctor" not in path)
        return paths[choice % len(paths)]

    def check(self, words, failure, may_change, may_lose=frozenset()):
        """Runs a command that perhaps fails, and after a kill runs it again."""
        before, report = snapshot(), None
        needed = words_of(before) - may_lose
        with trees.failing(*failure) if failure else contextlib.nullcontext():
            report = run(words)
        if failure and failure[1] == "kill":
            assert needed <= words_of(snapshot())
            report = run(words)
        after = snapshot()
        assert needed <= words_of(after)
        for path in sorted(before.keys() | after.keys()):
            is_same = path in before and path in after and before[path] == after[path]
            is_litter = failure and ".ckptdoctor" in path
            is_new_folder = path not in before and after[path] is None
            assert is_same or is_litter or is_new_folder or may_change(path), path
            assert path in after or before[path] is not None or is_litter or "cache" in words, path
        return before, after, report

    @stateful.rule(
        verb=st.sampled_from(["convert", "convert", "repair"]),
        source=choices,
        how=st.sampled_from(["--in-place", "-o", "--out-dir"]),
        output=choices | st.sampled_from(["new", "new.pt", "a/new/deep", "."]),
        flags=st.sets(st.sampled_from(FLAGS)),
        edit=st.sampled_from(EDITS),
        reader=st.sampled_from([OLD, OLD, NEW]),
        failure=failures,
    )
    def write(self, verb, source, how, output, flags, edit, reader, failure):
        source, output = self.pick(source), output if isinstance(output, str) else self.pick(output)
        edit = edit if verb == "convert" else ""
        where = [how] if how == "--in-place" else [how, output]
        words = [verb, source, *where, *sorted(flags), *edit.split(), "--target", reader]
        tree, outputs = snapshot(), named_outputs(source, how, output)

        def may_change(path):
            is_output = re.sub(r"(\.\d+)?\.bak$", "", path) in outputs
            is_allowed = path not in tree or how == "--in-place" or "--force" in flags
            return is_output and is_allowed and "--dry-run" not in flags

        may_lose = set()
        if how != "--in-place" and "--force" in flags:
            replaced = (outputs & tree.keys()) - set(inputs_of(source).values())
            may_lose = words_of(tree, replaced) - words_of(tree, tree.keys() - replaced)
        elif "--drop" in edit and "--no-backup" in flags:
            may_lose = {word for word in words_of(tree) if b"droppable" in word}
        before, after, report = self.check(words, failure, may_change, may_lose)
        if report and "--dry-run" not in flags:
            self.check_outputs(report["files"], before, "--drop" in edit)
        if report and not failure and all(file["status"] != "refused" for file in report["files"]):
            run(words)
            assert snapshot() == after, "a second run has changed something"

    def check_outputs(self, files, before, has_dropped):
        """Each output holds the words of its input, and a real torch loads a converted one."""
        for file in files:
            path, output = file["path"], file["output"]
            if file["status"] not in ("converted", "copied") or not os.path.isfile(output):
                continue
            data = Path(output).read_bytes()
            original = before.get(real(path))
            wanted = words_in(original) if isinstance(original, bytes) else set()
            missing = wanted - words_in(data)
            assert all(has_dropped and b"droppable" in word for word in missing), output
            if file["status"] == "converted" and file["loader"] == "torch.load":
                assert isinstance(torch.load(io.BytesIO(data), weights_only=False), dict)

    @stateful.rule(
        source=choices, output=st.none() | choices, force=st.booleans(), failure=failures
    )
    def shard(self, source, output, force, failure):
        source = self.pick(source)
        folder = f"{source}.shards" if output is None else self.pick(output)
        words = ["shard", source, "-o", folder, "--memory", "1kB", *["--force"] * force]
        tree, own = snapshot(), re.escape(f"{real(folder)}/{Path(source).stem}")

        def may_change(path):
            is_output = re.fullmatch(rf"{own}(-\d+-of-\d+\.bin|\.bin\.index\.json)", path)
            return is_output and path != real(source) and (force or path not in tree)

        self.check(words, failure, may_change, words_of(tree, filter(may_change, tree)))

    @stateful.rule(folder=choices, reader=st.sampled_from([OLD, NEW]), failure=failures)
    def fix_and_restore(self, folder, reader, failure):
        folder = self.pick(folder)
        folder = folder if os.path.isdir(folder) else str(Path(folder).parent)
        inside = set(reached_from(folder).values())

        def may_change(path):
            return ".ckptdoctor" in path or path in inside

        common = [folder, "--idle", "0", "--target", reader]
        before, _, _ = self.check(["cache", *common, "--fix"], failure, may_change)
        _, restored, _ = self.check(["cache", "restore", *common], None, may_change)
        for path, content in before.items():
            assert ".ckptdoctor" in path or restored[path] == content, path


Commands.TestCase.settings = hypothesis.settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("CKPTDOCTOR_EXAMPLES", "20" if os.name == "nt" else "60")),
    stateful_step_count=6,
    phases=[hypothesis.Phase.generate],  # shrinking a failure takes many minutes
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
)
TestCommands = Commands.TestCase
