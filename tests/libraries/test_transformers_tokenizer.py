"""Tokenizers and processors, as far as no real library is needed."""

import json
import random
from pathlib import Path

import pytest
import torch

import ckptdoctor
from ckptdoctor.formats import layouts
from ckptdoctor.libraries.transformers.tokenizer import asking, excerpt

SETTINGS, TOKENIZER, JINJA = "tokenizer_config.json", "tokenizer.json", "chat_template.jinja"
PROCESSOR, PREPROCESSOR = "processor_config.json", "preprocessor_config.json"
NAMED = "additional_chat_templates/tools.jinja"
FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
CONTENT = {
    "version": "1.0",
    "added_tokens": [{"id": 3, "content": "<x>", "special": True, **FLAGS}],
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}
AUDIO = {"feature_extractor_type": "WhisperFeatureExtractor", "feature_size": 80}


def make(files, **settings):
    folder = Path("saved")
    for name, content in ({SETTINGS: settings, TOKENIZER: CONTENT} | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_bytes(text.encode())
    return folder


def target(version):
    return f"transformers=={version},tokenizers==0.22.2,torch==2.6.0,python==3.11,numpy==1.26"


def found(folder, version):
    report = ckptdoctor.inspect(folder, target=target(version)).files[0]
    return [finding for finding in report.findings if finding.code != "not-checked"]


def codes(folder, version):
    return [finding.code for finding in found(folder, version)]


def converted(folder, version, name=SETTINGS):
    assert ckptdoctor.convert(folder, "out", target=target(version))[0].status == "converted"
    assert codes("out", version) == []
    return json.loads(Path("out", name).read_text())


def test_a_declared_target_leaves_the_load_open():
    report = ckptdoctor.inspect(make({}), target=target("4.57.6")).files[0]
    assert (report.verdict, [f.code for f in report.findings]) == ("unknown", ["not-checked"])


def test_a_template_is_copied_as_a_release_would_read_it():
    folder = make({JINJA: "{{ a }}\r\n\u00e9"}, eos_token="<x>")
    assert (codes(folder, "4.46.3"), codes(folder, "4.47.0")) == (["chat-template"], [])
    assert converted(folder, "4.46.3") == {"eos_token": "<x>", "chat_template": "{{ a }}\n\u00e9"}
    assert Path("out", JINJA).read_bytes() == (folder / JINJA).read_bytes()


def test_named_templates_become_a_list_unless_a_file_would_hide_it():
    folder = make({JINJA: "one", NAMED: "two"})
    assert codes(folder, "4.52.1") == []
    assert [finding.fixes for finding in found(folder, "4.51.3")] == [()]
    assert converted(folder, "4.44.2")["chat_template"] == [
        {"name": "default", "template": "one"},
        {"name": "tools", "template": "two"},
    ]


def test_another_template_in_the_settings_is_not_overwritten():
    folder = make({JINJA: "new"}, chat_template="old")
    assert codes(folder, "4.44.2") == ["chat-template"]
    assert ckptdoctor.convert(folder, "out", target=target("4.44.2"))[0].status == "refused"


def test_only_a_processor_reads_the_template_in_json():
    files = {"chat_template.json": {"chat_template": "one"}}
    assert converted(make(files), "5.0.0") == {"chat_template": "one"}
    assert codes(make(files | {PREPROCESSOR: AUDIO}), "5.0.0") == []


def test_a_list_of_extra_tokens_is_respelled():
    folder = make({}, extra_special_tokens=["<x>"], additional_special_tokens=["<y>"])
    assert (codes(folder, "5.0.0"), codes(folder, "4.57.6")) == ([], ["field-wrong"])
    assert [finding.effect for finding in found(folder, "4.44.2")] == ["loads"]
    assert converted(folder, "4.57.6") == {"additional_special_tokens": ["<y>", "<x>"]}
    assert found(make({}, extra_special_tokens=["<z>"]), "4.44.2")[0].effect == "unusable"


def test_a_named_token_is_listed_where_transformers_4_looks():
    folder = make({}, backend="tokenizers", image_token="<x>", extra_special_tokens=["<x>"])
    settings = converted(folder, "4.57.6")
    assert settings["extra_special_tokens"] == {"image_token": "<x>"}
    assert settings["additional_special_tokens"] == ["<x>"]


def test_a_nested_component_moves_out_with_the_processors_template():
    whole = {"processor_class": "WhisperProcessor"}
    folder = make({PROCESSOR: whole | {"feature_extractor": AUDIO}, JINJA: "one"})
    assert (codes(folder, "4.55.4"), codes(folder, "4.56.0")) == (["processor-nested"], [])
    assert converted(folder, "4.44.2", PREPROCESSOR) == whole | AUDIO
    assert json.loads(Path("out", PROCESSOR).read_text()) == whole
    assert json.loads(Path("out/chat_template.json").read_text()) == {"chat_template": "one"}


def test_a_nested_component_overwrites_no_other():
    files = {PROCESSOR: {"feature_extractor": AUDIO}, PREPROCESSOR: AUDIO | {"feature_size": 128}}
    assert [finding.fixes for finding in found(make(files), "4.44.2")] == [()]


def test_another_programs_processor_config_is_no_layout(tmp_path):
    (tmp_path / PROCESSOR).write_text('{"workers": 4}')
    assert layouts.layout_of(str(tmp_path)) is None


def test_a_checkpoint_beside_a_tokenizer_is_still_judged_and_edited():
    folder = make({})
    torch.save({"module.w": torch.ones(2)}, folder / "best.pt")
    ckptdoctor.convert(folder, "out", strip_prefix=["module."], target=target("4.57.6"))
    assert list(torch.load("out/best.pt")) == ["w"]
    (folder / "best.pt").write_bytes((folder / "best.pt").read_bytes()[:200])
    assert ckptdoctor.inspect(folder, target=target("4.57.6")).files[1].verdict == "fails"


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({SETTINGS: '{"a": '}, "truncated"),
        ({TOKENIZER: '{"model": {'}, "truncated"),
        ({PREPROCESSOR: []}, "field-wrong"),
        ({SETTINGS: {"extra_ids": 10**9}}, "limit-exceeded"),
        ({PROCESSOR: {"feature_extractor": {"n_fft": 10**9}}}, "limit-exceeded"),
        ({SETTINGS: '{"a": ' * 400 + "1" + "}" * 400}, "limit-exceeded"),
        ({"special_tokens_map.json": "{"}, "truncated"),
    ],
)
def test_bad_files_get_one_finding(files, code):
    assert codes(make(files), "4.57.6") == [code]


def test_an_unread_map_may_be_damaged():
    assert codes(make({"special_tokens_map.json": "{"}, added_tokens_decoder={}), "4.57.6") == []


def test_no_type_of_a_setting_is_an_internal_error():
    values = [None, 7, "x", [], [7], [{}], {}, {"a": 7}, {"a": {}}, {"content": 7}]
    keys = "tokenizer_class processor_class extra_special_tokens additional_special_tokens "
    keys += "added_tokens_decoder chat_template auto_map eos_token backend feature_extractor"
    draw = random.Random(0)
    for _ in range(150):
        names = (SETTINGS, PROCESSOR, "config.json", "chat_template.json", "added_tokens.json")
        files = {name: {} for name in names[:4]} | {names[3]: {"chat_template": "a"}, JINJA: "b"}
        files[SETTINGS] = {"backend": "tokenizers", "extra_special_tokens": ["<x>"]}
        files["added_tokens.json"] = {}
        for name in (SETTINGS, draw.choice(names)):
            files[name][draw.choice(keys.split())] = draw.choice(values)
        assert "internal-error" not in codes(make(files), draw.choice(["4.44.2", "4.57.6", "5.0"]))


def test_a_request_holds_no_template_code_or_path():
    settings = {"chat_template": "SECRET", "auto_map": ["SECRET.A", None], "vocab_file": "/SECRET"}
    folder = make({JINJA: "SECRET", "chat_template.json": {"chat_template": "SECRET"}}, **settings)
    record = layouts.read_inner(str(folder)).facts.record
    assert "SECRET" not in json.dumps(asking.tokenizer_request(record, record.files(), "A"))


def test_an_excerpt_keeps_what_the_sample_texts_can_use():
    tokens = [f"#{number}" for number in range(20_000)] + ["\u0120", "fox", "\u0120fox", "<eos>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    merges = [["#500", "fox"], ["\u0120", "fox"]]
    content = {"model": {"type": "BPE", "vocab": vocabulary, "merges": merges}}
    model = excerpt.of_tokenizer(content, {SETTINGS: {"eos_token": "<eos>"}})["model"]
    assert list(model["vocab"]) == tokens[: excerpt.KEPT_AT_THE_START] + tokens[-4:]
    assert model["merges"] == ["\u0120 fox"]


def test_a_models_tokenizer_is_converted_with_it(sample):
    folder = sample("transformers-5.24.1/safe")
    (folder / SETTINGS).write_text('{"tokenizer_class": "TokenizersBackend"}')
    assert codes(folder, "4.57.6") == ["preprocessing-class"]
    assert converted(folder, "4.57.6") == {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
    }


def test_a_tokenizer_beside_another_programs_weights_says_what_was_judged():
    folder = make({"config.json": {"model_type": "bert", "architectures": ["BertModel"]}})
    (folder / "onnx").mkdir()
    report = ckptdoctor.inspect(folder, target=target("4.57.6")).files[0]
    notes = [finding.message for finding in report.findings if finding.severity.value == "note"]
    assert notes == [
        "this is judged as a tokenizer folder: it has no weights that transformers reads"
    ]
