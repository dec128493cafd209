import zlib

import pytest
from recorded.folders import samples

import ckptdoctor
from ckptdoctor.libraries.spacy import registered_names

TARGET = "spacy==3.5.4,torch==2.13.0,python==3.11,numpy==2.4,os=linux,device=cpu"
REGISTERS = '@spacy.registry.architectures("own.Embed.v1")\ndef embed(): ...\n'


def report(path, target=TARGET, **options):
    return ckptdoctor.inspect(path, target=target, **options).files[0]


def test_a_function_in_own_code_counts_once_the_script_imports_it(sample, tmp_path):
    folder = sample("spacy-3.5.4/pipeline+function")
    (finding,) = report(folder).findings
    assert (finding.code, finding.effect) == ("function-missing", "fails")
    assert "own.Embed.v1" in finding.message
    assert report(folder, f"spacy-own==1.0,{TARGET}").verdict == "unknown"

    (tmp_path / "layers.py").write_text(REGISTERS)
    (tmp_path / "serve.py").write_text("import spacy\n")
    registered_names.own_files.cache_clear()
    assert report(folder, script="serve.py").verdict == "unknown"
    (tmp_path / "serve.py").write_text("import spacy\nimport layers\n")
    assert report(folder, script="serve.py").verdict == "loads"


def test_a_package_brings_its_own_functions(sample):
    folder = sample("spacy-3.5.4/pipeline+function", "site-packages/xx_own/xx_own-1.0")
    for name, text in {"__init__.py": "", "meta.json": "{}", "layers.py": REGISTERS}.items():
        (folder.parent / name).write_text(text)
    assert report(folder).verdict == "loads"


def test_installed_functions_come_from_source_and_entry_points(tmp_path):
    files = {
        "spacy/__init__.py": '@Language.factory(\n    "ner",\n)\ndef make(): ...',
        "spacy/lang/xx/__init__.py": "",
        "spacy/tests/test_it.py": '@Language.component("only_in_tests")\ndef f(): ...',
        "plug/__init__.py": 'registry.misc.register("plug.thing.v1")(f)',
        "plug-1.dist-info/METADATA": "Name: plug\nVersion: 1\n",
        "plug-1.dist-info/entry_points.txt": "[spacy_factories]\nplugged = plug:make\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    wanted = {"factories:ner", "languages:xx", "misc:plug.thing.v1", "factories:plugged"}
    assert registered_names.spacy_functions((str(tmp_path),)) == wanted


@pytest.mark.parametrize(("name", "verdict"), [("absent", "loads"), ("pymorphy3", "unknown")])
def test_a_missing_requirement_is_named(sample, name, verdict):
    folder = sample("spacy-3.5.4/pipeline")
    samples.edit_json(folder / "meta.json", requirements=[f"{name}>=1"])
    found = report(folder)
    assert found.verdict == verdict and name in found.findings[0].message


def test_the_steps_that_will_run_again_are_listed(sample):
    lock = sample("spacy-3.4.4/project/project.lock")
    entry = lock.read_text()
    current = entry.replace("go:", "fresh:").replace("3.4.4", "3.5.0")
    lock.write_text(entry + entry.replace("go:", "train:") + current + "always:\n  outs: []\n")
    assert dict(report(lock).findings[0].details) == {"steps": "go, train"}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("project.lock", b"a: [b"),
        ("project.lock", b"- a"),
        ("docs.spacy", b"not zlib"),
        ("docs.spacy", zlib.compress(b"\xc1")),
        ("docs.spacy", zlib.compress(b"\x80")),
    ],
    ids=lambda value: repr(value[:8]),
)
def test_nonsense_is_corrupt(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert [finding.code for finding in report(name).findings] == ["corrupt"]
