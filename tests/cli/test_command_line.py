"""Reports, printed commands, exit codes and settings."""

import json
import os
import pickle
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import torch
from kit import NEW, OLD, ROOT, SAMPLES

import ckptdoctor
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import File
from ckptdoctor.operations.explaining import all_rules, causes
from ckptdoctor.runtime.quoting import POWERSHELL, command_line

posix = pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell, pipes or links")


def closed(schema):
    """The schema admits later fields; this release must emit none that it doesn't describe."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if "properties" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | strict


@pytest.mark.parametrize(
    "arguments",
    [
        ("inspect", "--tensors", "--baseline", NEW, "absent.pt"),
        ("convert", "--out-dir", "out"),
        ("repair", "--out-dir", "out", "--dry-run"),
    ],
)
def test_json_follows_the_schema(cli, arguments):
    schema = json.loads(
        Path(ckptdoctor.__file__).with_name("report").joinpath("schema.json").read_text()
    )
    document = json.loads(cli(*arguments, SAMPLES, "--target", "torch==1.4.0", "--json").stdout)
    assert len(document["files"]) > 6
    jsonschema.validate(document, closed(schema))


def test_json_loads_neither_rich_nor_torch(weights):
    command = [sys.executable, "-X", "importtime", "-m", "ckptdoctor", "inspect", "--json"]
    done = subprocess.run(
        [*command, "weights.pt", "--python", sys.executable], capture_output=True, text=True
    )
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "ckptdoctor" in imported and not imported & {"rich", "torch", "numpy"}


def test_exit_codes(cli, weights):
    Path("other.pkl").write_bytes(b"cunheard_of\nNet\n.")
    cases = {
        0: ["weights.pt"],
        3: ["other.pkl"],
        1: ["other.pkl", "--loader", "torch.load"],
        2: ["absent"],
    }
    for code, arguments in cases.items():
        assert cli("inspect", "weights.pt", *arguments, "--target", NEW).returncode == code
    assert cli("convert", "other.pkl", "-o", "out.pkl", "--target", NEW).returncode == 3
    assert cli("convert", "weights.pt", "--target", NEW).returncode == 2
    assert cli("--version").stdout.split() == ["ckptdoctor", ckptdoctor.__version__]


@posix
@pytest.mark.parametrize("name", ["-rf.pt", "a b'c\"$(x).pt", "[bold]\x1b[2Jé\n.pt", "\udcff.pt"])
def test_any_name_stays_text_and_its_command_works(cli, name):
    torch.save({"[/red]\x1b]0;title\x07": torch.ones(1)}, "x.pt")
    os.rename("x.pt", name)
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    said = cli("inspect", "--tensors", "--target", OLD, "--", name, env=environment).stdout
    said = re.sub(r"\x1b\[[\d;]*m", "", said)
    assert "\x1b" not in said and "\x07" not in said and "[/red]" in said
    command = re.search(r"help: (.*)", said)[1]
    subprocess.run(["bash", "-c", command], check=True, capture_output=True)
    assert ckptdoctor.inspect(name, target=OLD).verdict == "loads"


def test_commands_for_windows():
    words = ["convert", r"C:\runs\a.pt", "my runs", "torch>=2", "$it's"]
    assert (
        command_line(words, POWERSHELL)
        == r"""convert C:\runs\a.pt "my runs" "torch>=2" '$it""" + "''s'"
    )


@posix
def test_paths_that_are_no_files(cli, weights):
    os.mkfifo("pipe.pt")
    os.symlink("loop.pt", "loop.pt")
    os.symlink(".", "again")
    os.mkdir("empty")
    for path, said in (
        ("pipe.pt", "regular"),
        (os.devnull, "regular"),
        ("loop.pt", "links"),
        ("empty", "no checkpoint"),
    ):
        done = cli("inspect", path, "--target", NEW)
        assert done.returncode == 2 and said in done.stdout
    paths = [file.path for file in ckptdoctor.inspect(".", target=NEW).files]
    assert paths == ["./loop.pt", "./weights.pt"]


def test_a_file_that_shrinks_is_unreadable_and_not_damaged(weights):
    with File.open("weights.pt") as file:
        os.truncate("weights.pt", 10)
        with pytest.raises(Unreadable, match="is a job writing it"):
            file.read()


@posix
@pytest.mark.parametrize("ending", [">&-", "| true", "--json | true"])
def test_a_closed_stdout(weights, ending):
    command = shlex.join(
        [sys.executable, "-m", "ckptdoctor", "inspect", "weights.pt", "--target", NEW]
    )
    assert subprocess.run(f"{command} {ending}", shell=True, capture_output=True).stderr == b""


def test_the_matrix(cli, weights):
    said = cli("inspect", "weights.pt", "--matrix", "--target", NEW).stdout
    row = next(line for line in said.splitlines() if line.endswith("weights.pt"))
    assert "".join(row.split()[:-1]) == "." * 5 + "+" * 24


def test_versions_and_the_writer_are_reported(cli):
    stored = {"pytorch-lightning_version": "1.9.4", "torch": torch.__version__}
    torch.save(stored | {"version": "8.1.0", "train_args": {}}, "run.ckpt")
    file = json.loads(cli("inspect", "run.ckpt", "--json", "--target", NEW).stdout)["files"][0]
    assert file["versions"] == {
        "pytorch-lightning": "1.9.4",
        "ultralytics": "8.1.0",
        "torch": torch.__version__,
    }
    (sample,) = ckptdoctor.inspect(SAMPLES / "torch2.14" / "checkpoint.pt", target=NEW).files
    assert {o.package: o.releases[:3] for o in sample.origins} == {
        "torch": "2.7",
        "numpy": "2.0",
        "python": "3.6",
    }


def test_settings(cli, weights):
    Path("deploy.txt").write_text("torch==1.4.0")
    Path("inner").mkdir()
    settings = '[tool.ckptdoctor]\ntargets = ["deploy.txt"]\n'
    for more, code in (
        ("", 1),
        ('ignore = ["archive-too-new"]', 0),
        ('ignore = ["typo"]', 2),
        ("x =", 2),
    ):
        Path("pyproject.toml").write_bytes(
            (settings + more).replace("\n", "\r\n").encode("utf-8-sig")
        )
        done = cli("inspect", "../weights.pt", cwd="inner")
        assert done.returncode == code
        assert code == 2 or "fails" in done.stdout


def test_shell_completion(cli):
    asked = {
        "_CKPTDOCTOR_COMPLETE": "complete_bash",
        "COMP_WORDS": "ckptdoctor con",
        "COMP_CWORD": "1",
    }
    assert cli(env=os.environ | asked).stdout.split() == ["convert"]


@pytest.mark.parametrize(
    "content, code",
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "lfs-pointer"),
        (b"<html><title>404</title>", "web-page"),
        (b"PK\3\4" + bytes(100), "truncated"),
        (b"", "empty-file"),
        (pickle.dumps({}, 2), "wrong-loader"),
        (b"\x80\x02cgone\nNet\n.", "name-missing"),
    ],
)
@pytest.mark.parametrize("weights_only", [True, False])
def test_explain_knows_what_torch_really_says(content, code, weights_only):
    Path("x.pt").write_bytes(content)
    with pytest.raises(Exception) as caught:
        torch.load("x.pt", weights_only=weights_only)
    found = [rule.code for rule in causes(f"{caught.typename}: {caught.value}")]
    assert code in found or (code == "name-missing" and "weights-only" in found)


def test_explain(cli):
    assert "Git LFS" in cli("explain", "lfs-pointer").stdout
    pasted = cli("explain", "-", input="  File x\nUnsupported operand 118\n").stdout
    assert pasted.index("lfs-pointer") < pasted.index("inspect FILE")
    assert cli("explain", "nothing known").returncode == 3


def test_every_rule_is_explained_and_in_the_manual():
    assert all(rule.summary and rule.explanation and rule.cure for rule in all_rules())
    tool = runpy.run_path(str(ROOT / "tools" / "write_rules_page.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["page"](), "run tools/write_rules_page.py"


def test_the_example_of_the_python_api():
    shutil.copytree(SAMPLES, "sample_files")
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert Path("old.pt").exists()


def test_the_manual_s_links_lead_somewhere():
    codes = {rule.code for rule in all_rules()}
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text("utf-8")):
            assert (page.parent / path).exists(), (page, path)
            assert not (anchor and path.endswith("rules.md")) or anchor in codes


def readme_steps():
    shutil.copytree(SAMPLES, "sample_files")
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", "".join(blocks), re.MULTILINE)
    assert len(steps) >= 3
    return steps


def check_readme_step(command, shown):
    """Three dots stand for any text."""
    search = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    if os.name == "nt" and not shutil.which("ckptdoctor", path=search):
        pytest.skip("the runner for Wine installs no ckptdoctor.exe")
    done = subprocess.run(
        command, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": search}
    )
    pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
    assert re.fullmatch(pattern, " ".join(done.stdout.split())), done.stdout


def test_the_readme_s_commands_print_what_it_shows():
    for command, shown in readme_steps():
        if "old-env" not in command:
            check_readme_step(command, shown)


def test_the_readme_s_commands_for_a_real_environment_print_what_it_shows(old_stack):
    os.symlink(Path(old_stack.python).parents[1], "old-env")
    for command, shown in readme_steps():
        if "old-env" in command:
            check_readme_step(command, re.sub(r"(Python 3\.\d+)\.\d+", r"\1...", shown))
