"""Folders of sentence-transformers."""

import json
import shutil
import socket

import pytest
import torch
from kit import codes
from safetensors.torch import save_file

import ckptdoctor
from ckptdoctor.libraries.sentence_transformers.spelling import POOLING_FLAGS, respelled

TARGET = "torch==2.6.0,python==3.12,transformers==4.44.2,sentence-transformers==3.0.1"
MODULES, CONFIG = "modules.json", "config_sentence_transformers.json"
POOLING, DENSE, TRANSFORMER = (
    "1_Pooling/config.json",
    "2_Dense/config.json",
    "sentence_bert_config.json",
)
OLD_POOLING = ["word_embedding_dimension", "pooling_mode", *POOLING_FLAGS.values()]
SAVE = """
    import json, transformers as t
    from sentence_transformers import SentenceTransformer, models as m

    words = "[PAD] [UNK] [CLS] [SEP] [MASK] a b c".split()
    sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    t.BertModel(t.BertConfig(vocab_size=len(words), **sizes)).save_pretrained("../bert")
    t.BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained("../bert")
    first = m.Transformer("../bert", max_seq_length=6)
    modules = [first, m.Pooling(8, ("cls", "max")), m.Dense(16, 4), m.LayerNorm(4), m.Normalize()]
    model = SentenceTransformer(modules=modules)
    model.save("plain", create_model_card=False)
    print(json.dumps(model.encode("a b c c b a b").tolist()))
"""
LOAD = """
    import json, os
    from sentence_transformers import SentenceTransformer

    results = {}
    for name in os.listdir():
        try:
            results[name] = SentenceTransformer(name).encode("a b c c b a b").tolist()
        except Exception as error:
            results[name] = repr(error)
    print(json.dumps(results))
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def edit(name, **changes):
    return lambda folder: write(folder / name, json.loads((folder / name).read_text()) | changes)


def edit_module(position, **changes):
    def run(folder):
        modules = json.loads((folder / MODULES).read_text())
        modules[position] |= changes
        write(folder / MODULES, modules)

    return run


def nest_transformer(folder):
    (folder / "0_Transformer").mkdir()
    for path in list(folder.iterdir()):
        if path.is_file() and path.name not in (MODULES, CONFIG):
            path.rename(folder / "0_Transformer" / path.name)
    edit_module(0, path="0_Transformer")(folder)


# By name: the change to a model that loads in 2024, and the error that it brings.
CHANGES = {
    "nested": (nest_transformer, None),
    "no_normalize_folder": (lambda folder: shutil.rmtree(folder / "4_Normalize"), None),
    "no_pooling": (lambda folder: shutil.rmtree(folder / "1_Pooling"), "part-missing"),
    "no_weights": (lambda folder: (folder / "2_Dense/model.safetensors").unlink(), "part-missing"),
    "no_model": (lambda folder: (folder / "model.safetensors").unlink(), "part-missing"),
    "no_class": (edit_module(1, type="sentence_transformers.models.Router"), "sentence-module"),
    "no_package": (edit_module(1, type="pylate.models.Dense"), "sentence-module"),
    "residual": (edit(DENSE, use_residual=True), "sentence-setting"),
    "prompt": (edit(CONFIG, default_prompt_name="absent"), "sentence-setting"),
    "features": (edit(DENSE, out_features=5), "weights-shape"),
    "no_bias": (edit(DENSE, bias=False), "weights-unused"),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory, new_stack):
    """The folder of the models, and the embedding that their writer computes."""
    top = tmp_path_factory.mktemp("sentences") / "models"
    top.mkdir()
    return top, new_stack.run(SAVE, top)


@pytest.fixture(scope="module")
def models(saved, old_stack):
    top, _ = saved
    outcome = old_stack.convert(top / "plain", top / "converted")
    assert outcome.status == "converted", outcome.reason
    for name, (change, _) in CHANGES.items():
        change(shutil.copytree(top / "converted", top / name))
    return top


@pytest.fixture(scope="module")
def really(models, old_stack):
    return old_stack.run(LOAD, models)


@pytest.fixture
def model(models, tmp_path):
    return shutil.copytree(models / "converted", tmp_path / "model")


@pytest.fixture
def handmade(tmp_path):
    folder, home = tmp_path / "handmade", "sentence_transformers.models"
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    entries = [
        {"idx": 0, "name": kind, "path": path, "type": f"{home}.{kind}"}
        for path, kind in kinds.items()
    ]
    write(folder / MODULES, entries)
    write(folder / POOLING, {"word_embedding_dimension": 2})
    write(folder / "config.json", {"model_type": "bert"})
    (folder / "vocab.txt").write_text("[UNK]\n")
    save_file({"weight": torch.ones(2)}, folder / "model.safetensors", {"format": "pt"})
    return folder


def declared(path, **options):
    return ckptdoctor.inspect(path, target=TARGET, **options).files[0]


def test_a_later_model_is_converted_and_computes_the_same(saved, models, really, old_stack):
    assert set(codes(old_stack.inspect(models / "plain"))) == {
        "sentence-module",
        "sentence-setting",
    }
    assert "sentence_transformers.base" in really["plain"]
    assert old_stack.inspect(models / "converted").verdict == "loads"
    assert really["converted"] == pytest.approx(saved[1], abs=1e-5)


@pytest.mark.parametrize("name", CHANGES)
def test_the_verdict_is_what_happens(name, models, really, old_stack):
    report, code = old_stack.inspect(models / name), CHANGES[name][1]
    if code:
        assert (report.verdict, codes(report)) == ("fails", [code])
        assert isinstance(really[name], str)
    else:
        assert (report.verdict, really[name]) == ("loads", really["converted"])


def test_a_later_release_reads_both_spellings(models, new_stack):
    for name in ("plain", "converted", "nested", "no_normalize_folder"):
        assert new_stack.inspect(models / name).verdict == "loads"


def test_a_setting_that_matters_is_never_dropped(models, old_stack, tmp_path):
    assert old_stack.convert(models / "residual", tmp_path / "out").status == "refused"


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        (CONFIG, "truncate_dim", 2),
        ("4_Normalize/config.json", "module_input_name", "token_embeddings"),
        (TRANSFORMER, "config_args", {"num_hidden_layers": 0}),
    ],
)
def test_a_setting_of_unknown_effect_is_named(name, key, value, model, old_stack):
    edit(name, **{key: value})(model)
    report = old_stack.inspect(model)
    assert report.verdict == "unknown" and key in report.findings[0].message


@pytest.mark.parametrize(
    "change",
    [
        edit_module(1, type="trap.Trap"),
        edit_module(1, type="someone/model--trap.Trap"),
        edit_module(1, type="sentence_transformers.util.importlib"),
        edit_module(1, path="../model/1_Pooling"),
        edit(DENSE, activation_function="trap.Trap"),
        edit(DENSE, activation_function="torch.hub.list"),
        edit(TRANSFORMER, model_args={"trust_remote_code": True}, tokenizer_name_or_path="trap"),
    ],
)
def test_no_code_runs_and_no_connection_opens(change, model, old_stack, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        code = f"open({str(tmp_path / 'ran')!r}, 'w'); import socket\n"
        code += f"socket.create_connection({server.getsockname()})"
        for name in ("trap.py", "1_Pooling/trap.py", "sentence_transformers.py"):
            (model / name).write_text(code)
        change(model)
        assert old_stack.inspect(model).verdict != "loads"
        old_stack.convert(model, tmp_path / "out")
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not (tmp_path / "ran").exists()


def test_pooling_is_respelled_only_in_the_order_of_the_flags():
    old = respelled(
        "Pooling", {"embedding_dimension": 8, "pooling_mode": ["cls", "max"]}, OLD_POOLING
    )
    assert [key for key in old if old[key]] == OLD_POOLING[:1] + OLD_POOLING[2:4]
    turned = {"pooling_mode": ["max", "cls"]}
    assert respelled("Pooling", turned, OLD_POOLING) == turned
    assert respelled("Pooling", {"word_embedding_dimension": 8}, ["embedding_dimension"]) == {
        "embedding_dimension": 8
    }


def test_only_a_neutral_setting_is_dropped():
    assert respelled("Pooling", {"include_prompt": True}, OLD_POOLING) == {}
    assert respelled("Pooling", {"include_prompt": False}, OLD_POOLING) == {"include_prompt": False}


def test_a_declared_target_knows_only_what_is_missing(handmade):
    report = declared(handmade)
    assert (report.verdict, report.loader) == ("unknown", "sentence-transformers")
    (handmade / POOLING).unlink()
    assert codes(declared(handmade)) == ["part-missing"]


def test_the_transformer_can_be_judged_alone(handmade):
    (handmade / POOLING).unlink()
    assert codes(declared(handmade, loader="from_pretrained")) == []
    assert codes(declared(handmade, loader="safetensors.torch.load_file")) == []


def test_without_its_list_the_model_computes_something_else(handmade):
    (handmade / MODULES).unlink()
    assert declared(handmade).verdict == "unusable"


def test_another_programs_list_of_modules_is_left_alone(handmade):
    shutil.rmtree(handmade / "1_Pooling")
    write(handmade / MODULES, {"Modules": []})
    assert declared(handmade).loader == "from_pretrained"


@pytest.mark.parametrize("name", [MODULES, POOLING, DENSE, TRANSFORMER, CONFIG])
@pytest.mark.parametrize(
    "text", ["", "[]", '[{"type": 1}]', '{"a": ', '{"prompts": 3, "pooling_mode": {}}']
)
def test_bad_json_gets_a_finding(name, text, model, old_stack):
    (model / name).write_text(text)
    assert old_stack.inspect(model).verdict != "loads"
