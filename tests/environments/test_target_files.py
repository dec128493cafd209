"""Targets as pip, conda, Poetry and uv write them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import codes, inspect
from packaging import markers
from packaging.specifiers import SpecifierSet

from ckptdoctor.cli import settings as stored_settings
from ckptdoctor.environments import declared, version_ranges
from ckptdoctor.model.errors import UsageError

WHEEL = "torch-1.8.0%2Bcpu-cp38-cp38-linux_x86_64.whl"
CHANNEL = "https://conda.example/main"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, "utf-8")
    return name


def environments(text, name="target.txt"):
    return [variant.environment for variant in declared.target_of(write(name, text)).variants]


def torches(text, name="target.txt"):
    return {each.torch.version.partition("+")[0] for each in environments(text, name)}


def pairs(text, name="target.txt"):
    found = environments(text, name)
    return {(each.torch.version.partition("+")[0], each.python.minor) for each in found}


# Each of these says torch 1.8.0 on Python 3.8.
FILES = {
    "export": """name: für-alle
channels:
  - defaults
dependencies:
  - _libgcc_mutex=0.1=main
  - anaconda=custom=py38_1
  - blas=*=mkl
  - importlib-metadata=1.7.0=py38_0
  - importlib_metadata=1.6.1=0
  - jpeg=9e=h7f8727e_0
  - openssl=1.1.1w=h7f8727e_0
  - python=3.8.18=h955ad1f_0
  - pytorch=1.8.0=py3.8_cpu_0
  - pytorch-mutex=1.0=cpu
  - x264=1!157.20191217=h7b6447c_0
  - pip:
      - pytz==2013d
prefix: C:\\Users\\me\\envs\\a
""",
    "no builds": "dependencies:\n- python=3.8.18\n- pytorch=1.8.0\n- tzdata=2022g\n",
    "history": "dependencies:\n- python=3.8\n- pytorch[version='>=1.8,<1.9', build=*cpu*]\n",
    "channels": f"dependencies:\n- main/linux-64::python=3.8\n- {CHANNEL}::pytorch==1.8.0=cpu_0\n",
    "spaces": "dependencies:\n- python 3.8.*  # old\n- 'pytorch >=1.8 , <1.9 *cpu*'\n",
    "flow": "name: a\ndependencies: [python=3.8, {pip: [torch==1.8.0]}]\n",
    "anchor": "x: &pins [python=3.8, pytorch=1.8.0]\ndependencies: *pins\n",
    "export json": '{\n\t"dependencies": ["python=3.8", {"pip": ["torch==1.8.0"]}]}',
    "pip over conda": "dependencies:\n- python=3.8\n- pytorch=1.4.0\n- pip:\n  - torch==1.8.0\n",
    "conda list": """# packages in environment at /opt/envs/a:
#
# Name       Version     Build        Channel
anaconda     custom      py38_1
python       3.8.18      h955ad1f_0
pytorch      1.4.0       py3.8_cpu_0  pytorch
torch        1.8.0+cpu   pypi_0       pypi
""",
    "mamba list": """List of packages in environment: "/opt/envs/a"

  Name     Version  Build        Channel
──────────────────────────────────────────
  python   3.8.18   h955ad1f_0   conda-forge
  pytorch  1.8.0    cpu_py38_1   conda-forge
""",
    "list export": "# platform: win-64\njpeg=9e=h0\npython=3.8.18=h0\ntorch=1.8.0+cpu=pypi_0\n",
    "explicit": f"""@EXPLICIT
{CHANNEL}/noarch/tzdata-2022g-h04d1e81_0.conda
{CHANNEL}/linux-64/python-3.8.18-h955ad1f_0.conda#0123abcd
{CHANNEL}/linux-64/pytorch-1.8.0-py3.8_cpu_0.tar.bz2
""",
    "canonical": "main/linux-64::python-3.8.18-h0\npytorch/linux-64::pytorch-1.8.0-py3.8_cpu_0\n",
    "list json": json.dumps(
        [{"name": "python", "version": "3.8.18"}, {"name": "pytorch", "version": "1.8.0"}]
    ),
    "pip list": "Package Version\n------- -------\npython 3.8.18\ntorch 1.8.0\nmine 0.1 /my code\n",
    "hashes": "python==3.8\n# C:\\\ntorch==1.8.0 \\\n  --hash=sha256:00 \\\n  --hash sha256:11\n",
    "options": "--pre -f https://x.test/a.html\n--no-binary :all:\npython==3.8\ntorch[a]===1.8.0",
    "wheel": f"python==3.8\ntorch @ file:///w/{WHEEL}#sha256=00 ; python_version > '3'\n",
    "bare wheel": f"python==3.8\nhttps://x.test/{WHEEL}?a=b ; os_name != 'java'\n",
    "local wheel": "python==3.8\nwheels\\torch-1.8.0+cpu-cp38-cp38-win_amd64.whl\n",
    "source archive": "python==3.8\ntorch @ https://x.test/torch-1.8.0.tar.gz\n",
    "local version": "python==3.8\ntorch==1.8.0\ntorch==1.8.0+cu111\ntorch>=1.8\n",
    "editable": "python==3.8\n# Editable install with no version control (torch==1.8.0)\n-e /src\n",
    "project": '[project]\nrequires-python = "~=3.8.1"\ndependencies = ["torch==1.8.0"]\n'
    '[project.optional-dependencies]\nnew = ["torch==2.6.0"]\n',
    "extra": '[project]\nrequires-python = "==3.8.*"\n[dependency-groups]\n'
    'a = ["torch==1.8.0"]\nb = [{include-group = "a"}]\n',
    "uv": '[project]\nrequires-python = "==3.8.*"\ndependencies = ["torch>=2"]\n'
    '[tool.uv]\noverride-dependencies = ["torch<2"]\n'
    f'[tool.uv.sources]\ntorch = {{url = "https://x.test/{WHEEL}"}}\n',
    "poetry": '[tool.poetry.dependencies]\npython = "~3.8"\ntorch = [\n'
    '{version = "1.8.0", python = "<3.9"}, {version = "^2.1", python = ">=3.9"}]\n',
    "poetry lock": '[[package]]\nname = "torch"\nversion = "1.8.0"\n'
    '[metadata]\npython-versions = ">=3.8 <3.9"\n',
    "uv lock": 'requires-python = "==3.8.*"\n[[package]]\nname = "torch"\nversion = "1.8.0"\n'
    "resolution-markers = [\"python_full_version < '3.9'\"]\n"
    '[[package]]\nname = "torch"\nversion = "2.6.0"\n'
    "resolution-markers = [\"python_full_version >= '3.9'\"]\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", FILES)
def test_each_kind_of_file_however_it_was_saved(kind, encoding):
    Path("target").write_bytes(FILES[kind].replace("\n", "\r\n").encode(encoding))
    found = [variant.environment for variant in declared.target_of("target").variants]
    assert {each.torch.version.partition("+")[0] for each in found} == {"1.8.0"}
    assert {each.python.minor for each in found} == {(3, 8)}


def test_what_conda_files_say_besides():
    assert pairs("{dependencies: [python 3.10, pytorch=2.0.0]}", "a.yml") == {("2.0.0", (3, 10))}
    assert torches("dependencies:\n- pytorch=1.8.0|1.11.0") == {"1.8.0", "1.11.0"}
    assert {each.os for each in environments(FILES["list export"])} == {"windows"}
    assert {each.os for each in environments(FILES["explicit"])} == {"linux"}
    libraries = environments(FILES["export"])[0].libraries()
    assert (libraries["openssl"], libraries["importlib-metadata"]) == ("1.1.1w", "")
    selected = environments("dependencies:\n- sel(win): pytorch=1.4.0\n- sel(unix): pytorch=2.6.0")
    assert {each.os for each in selected if each.torch.version == "1.4.0"} == {"windows"}


def test_the_description_of_a_conda_export_is_a_target(cli):
    described = cli("env", "--json", "--target", write("a.yml", FILES["export"])).stdout
    assert pairs(described) == {("1.8.0", (3, 8))}


@pytest.mark.parametrize(
    "constraint, wanted",
    [
        ("^1.12", {"1.12.1", "1.13.1"}),
        ("~2.1", {"2.1.2"}),
        ("~1.13.1", {"1.13.1"}),
        (">= 1.5, < 1.7 || 2.0.0", {"1.5.1", "1.6.0", "2.0.0"}),
        ("2.3.x", {"2.3"}),
    ],
)
def test_poetry_s_constraints(constraint, wanted):
    assert torches(f'[tool.poetry.dependencies]\ntorch = "{constraint}"') == wanted


def test_two_numbers_mean_what_they_mean_to_the_installer():
    def measured(text):
        return {each.numpy.measured for each in environments(f"torch==2.6.0\n{text}")}

    assert measured("numpy==1.26") == {"1.26.0"}
    assert measured("numpy=1.26") == measured("numpy>=1.26.1,<2") == {"1.26.1"}


def test_includes_are_relative_to_the_file_that_has_them():
    write("env/my pins/base.txt", "-cpins.txt\ntorch\npandas\n-r ../common.txt")
    write("env/my pins/pins.txt", "torch==2.6.0\npandas==2.1.4\ndill==0.3.8\ndill==0.3.9")
    write("env/common.txt", "six")
    text = "dependencies:\n- pip:\n  - -r file:common.txt\n  - --requirement 'my pins/base.txt'"
    libraries = environments(text, "env/environment.yml")[0].libraries()
    assert libraries == {"torch": "2.6.0", "pandas": "2.1.4", "six": ""}


def test_a_constraint_holds_for_a_torch_that_another_package_brings():
    write("pins.txt", "torch==1.4.0")
    assert torches("--constraint=pins.txt\ntimm") == {"1.4.0"}


def test_dynamic_dependencies_are_followed():
    write("pins.txt", "torch==1.4.0")
    table = '[tool.setuptools.dynamic]\ndependencies = {file = ["pins.txt"]}'
    assert torches(f'[project]\ndynamic = ["dependencies"]\n{table}') == {"1.4.0"}


def test_a_file_that_is_included_in_many_ways_is_read_once():
    for level in range(40):
        write(f"{level}.txt", f"-r {level + 1}.txt\n" * 2)
    write("40.txt", "torch==1.4.0")
    assert torches("-r 0.txt") == {"1.4.0"}


@pytest.mark.parametrize(
    "text, said",
    [
        ("six\ntorch=>1.4", "line 2: can't read"),
        ("torch==1.4.0 numpy==1.19.5", "can't read"),
        ("torch==1.4.0 torchvision", "can't read"),
        ("torch==2.6.O", "can't read"),
        ("torch-1.4.0", "can't read"),
        ("torch==${TORCH}", "can't read"),
        ("torch==1.4.0; nonsense", "can't read"),
        ("torch==1.4.0; os_name ~= 'posix'", "can't decide the marker"),
        ("torch 1.4.0 numpy 1.19.5", "can't read"),
        ("- torch==1.4.0", "pip's options"),
        ("-i https://x.test torch==1.4.0", "unrecognized arguments: torch"),
        ("-r 'open", "pip's options"),
        ("-c absent.txt", "line 1: the included file absent.txt doesn't exist"),
        ("-c target.txt", "includes itself"),
        ("-r https://x.test/pins.txt", "not fetched"),
        ("-e .", "names no package"),
        ("dependencies:\n- six\n- pytorch=latest", "line 3: can't read"),
        ("dependencies:\n- pytorch: 1.4", "line 2: can't read"),
        ("dependencies:\n- [pytorch]", "a package is expected"),
        ("dependencies:\n- pip: torch==1.4.0", "a list is expected"),
        ("dependencies:\n- pytorch=1.4\ndependencies:\n- six", "2 lists"),
        ("dependencies:\n\t- pytorch", "not valid YAML.*line 2"),
        ("dependencies: " + "[" * 700, "target.txt"),
        ('[project]\ndependencies = "torch==1.4.0"', "a list is expected"),
        ("[tool.poetry.dependencies]\npython = 3.10", "in quotes"),
        ('[tool.poetry.dependencies]\ntorch = "^one"', "dependency torch: can't read"),
        ("torch==1.4.0\nn\0u\0", "mixes UTF-16"),
        ("dependencies:\n- a" + "!!!!1," * 60 + "?", "can't read"),
        ('[{"name": " torch", "version": "1.4.0"}]', "can't read ' torch'"),
        ('{"target": ', "not valid JSON"),
        ("torch==2.6.0\ntorch==1.4.0", "==2.6.0 .*line 1.*==1.4.0 .*line 2"),
        ("torch==2.6.0\ntorch<2", "contradict"),
        ("torch==2.6.0+cpu\ntorch==2.6.0+cu118", "contradict"),
        ("pandas>=2\npandas<1.5", "pins of pandas contradict"),
        ("python==3.8\npython>=3.9", "contradict"),
        ("os=linux\nos=windows", "contradict"),
        ("dependencies:\n- pytorch=1.4\n- pytorch=1.8", "contradict"),
        ("torch==1.4.0; os_name == 'nt'\ntorch==2.6.0; sys_platform == 'win32'", "contradict"),
    ],
    ids=lambda text: text[:40],
)
def test_what_can_not_be_read_or_installed_is_a_usage_error(text, said):
    with pytest.raises(UsageError, match=said):
        environments(text)


def test_a_contradiction_exits_2(cli, weights):
    done = cli("inspect", "weights.pt", "--target", "torch==2.6.0,torch==1.4.0")
    assert done.returncode == 2 and "contradict" in done.stderr
    assert (
        inspect("weights.pt", "torch==2.6,torch>=2.6.0,python==3.11,python>3.11.4").findings == ()
    )


@pytest.mark.parametrize(
    "line",
    [
        "torch @ file:///build/pytorch_1756/work",
        "torch @ git+https://x.test/pytorch.git@v1.4.0",
        "-e git+https://x.test/pytorch.git@0123abc#egg=torch",
        "torch @ file:///w/torch-2.3.0-jetson.whl",
    ],
)
def test_a_torch_without_a_version_is_reported_and_decides_nothing(weights, line):
    file = inspect("weights.pt", write("freeze.txt", f"six==1.16.0\n{line}"))
    assert file.verdict == "unknown"
    (note,) = [finding for finding in file.findings if finding.code == "pin-unread"]
    assert note.details == (("torch", "freeze.txt, line 2"),)
    assert inspect("weights.pt", write("freeze.txt", f"python==3.12\n{line}")).verdict == "loads"
    Path("cut.pt").write_bytes(Path("weights.pt").read_bytes()[:-30])
    assert inspect("cut.pt", write("freeze.txt", line)).verdict == "fails"


def test_other_entries_without_a_version_are_reported_and_excuse_nothing(weights):
    lines = "third_party/apex\nnumpy @ file:///work\ngit+https://me:secret@x.test/lib.git\n"
    file = inspect("weights.pt", write("a.txt", f"torch==2.6.0\n{lines}"))
    assert file.verdict == "loads" and codes(file, "note") == ["pin-unread"]
    assert file.findings[0].message.endswith("numpy, apex, lib.git")
    assert declared.target_of("a.txt").label == "a.txt (no version for numpy, apex, lib.git)"
    assert "secret" not in repr(file.findings)
    assert inspect("weights.pt", write("a.txt", f"torch<1.7\n{lines}")).verdict == "fails"


@pytest.mark.parametrize(
    "old, new, part",
    [
        ("sys_platform == 'win32'", "sys_platform != 'win32'", "os"),
        ("python_version < '3.8'", "python_version >= '3.8'", "python"),
        ("platform_machine == 'aarch64'", "platform_machine != 'aarch64'", "platform_machine"),
        ("platform_machine == 's390x'", "platform_machine != 's390x'", "platform_machine"),
        ("'tegra' in platform_release", "'tegra' not in platform_release", "platform_release"),
    ],
)
def test_a_marker_that_decides_the_verdict_is_named(weights, old, new, part):
    file = inspect("weights.pt", write("a.txt", f"torch==1.4.0; {old}\ntorch==1.13.1; {new}"))
    assert file.verdict == "fails"
    assert {finding.depends_on for finding in file.findings} == {part}


def test_markers_follow_what_the_target_declares():
    by_python = "torch==1.4.0; python_version < '3.8'\ntorch==2.6.0; python_version >= '3.9'\n"
    assert torches(by_python + "python==3.7") == {"1.4.0"}
    assert ("2.6.0", (3, 7)) not in pairs(by_python)
    by_patch = "torch==2.0.0; python_full_version < '3.11.4'\n"
    by_patch += "torch==2.6.0; python_full_version >= '3.11.4'\n"
    assert torches(by_patch + "python==3.11.2") == {"2.0.0"}
    assert torches(by_patch + "python==3.11") == {"2.0.0", "2.6.0"}
    assert {each.os for each in environments("torch==2.6.0; os_name == 'nt'")} == {"windows"}
    assert torches("torch>=2.13\ntorch<2.14; os_name == 'nt'\nos=windows") == {"2.13.0"}
    found = environments("torch==2.6.0\npandas==2.1.4; os_name == 'nt' and python_version < '3.10'")
    with_pandas = {(each.os, each.python.minor) for each in found if "pandas" in each.libraries()}
    assert with_pandas == {("windows", (3, 9))}


def test_no_marker_is_filled_in_from_this_machine(monkeypatch):
    strange = dict.fromkeys(markers.default_environment(), "7.7")
    monkeypatch.setattr(markers, "default_environment", lambda: dict(strange))
    lines = [f"from-{name}-here; {name} in '7.7.7'" for name in strange]
    assert environments("\n".join(["torch==2.6.0", *lines]))[0].libraries() == {"torch": "2.6.0"}


SMALL_VERSIONS = st.lists(st.integers(1, 2), min_size=2, max_size=3).map(
    lambda numbers: ".".join(map(str, numbers))
)
FORMS = st.sampled_from(["=={}", "=={}.*", "!={}", "!={}.*", "<{}", "<={}", ">{}", ">={}", "~={}"])


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.builds(str.format, FORMS, SMALL_VERSIONS), min_size=2, max_size=4))
def test_pins_contradict_each_other_only_if_no_version_fits(clauses):
    together = SpecifierSet(",".join(clauses))
    grid = [
        f"{a}.{b}.{c}.{d}" for a in range(4) for b in range(4) for c in range(4) for d in (0, 1)
    ]
    common = version_ranges.intersection((tuple(SpecifierSet(each)),) for each in clauses)
    assert bool(common) == any(version in together for version in grid)


def test_a_damaged_file_is_read_or_refused():
    refused = 0
    for text in FILES.values():
        for cut in range(0, len(text), 23):
            try:
                assert environments(text[:cut] + text[cut + 2 :])
            except UsageError:
                refused += 1
    assert refused


def test_yaml_is_imported_only_for_yaml():
    code = "import sys; from ckptdoctor.environments import declared; "
    code += "declared.target_of('a.txt'); print('yaml' in sys.modules)"
    for text, printed in (("torch==1.4.0", "False"), (FILES["flow"], "True")):
        write("a.txt", text)
        assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == printed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '[tool.ckptdoctor]\ntargets = ["torch==1.4.0"]',
        '[ tool."ckptdoctor" ]\n# \u2028 x\ntargets = ["torch==1.4.0"]',
        '[tool]\nckptdoctor.targets = ["torch==1.4.0"]',
    ],
)
def test_settings_however_they_are_spelled(text, encoding):
    Path("pyproject.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert stored_settings.load().targets == ("torch==1.4.0",)


@pytest.mark.parametrize(
    "line, said", [('target = ["a"]', "no setting 'target'"), ('targets = "a"', "targets is not")]
)
def test_a_wrong_setting_is_named(line, said):
    write("pyproject.toml", f"[tool.ckptdoctor]\n{line}")
    with pytest.raises(UsageError, match=said):
        stored_settings.load()
