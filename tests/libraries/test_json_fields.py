"""JSON that is whole, but has a field of the wrong type.

Each `fails` here is the outcome of a real load in the releases of both targets.
"""

import json

import pytest
from kit import without_rehearsals
from recorded.folders import samples

import ckptdoctor
from ckptdoctor.rules import registry
from ckptdoctor.rules.rule import Stage

PLATFORM = "torch==2.13.0,python==3.11,numpy==2.4,os=linux,device=cpu"
OLD = f"transformers==4.57.6,datasets==3.6.0,tokenizers==0.22.2,{PLATFORM}"
NEW = f"transformers==5.27.1,datasets==5.2.0,tokenizers==0.23.3,{PLATFORM}"
MODEL, SHARDS = "transformers-5.24.1/safe", "transformers-5.24.1/safe-shards"
PLAIN, LABELS, FIXED, BUILT, SPLIT = (
    f"datasets-3.6.0/{name}" for name in ("plain", "labels", "fixed", "built", "split")
)
BPE = "tokenizers-0.23.3/bpe"
CONFIG, INDEX, TOKENIZER = "config.json", "model.safetensors.index.json", "tokenizer.json"
STATE, INFO = "state.json", "dataset_info.json"


def put(file, steps, value):
    """Sets the value at a path of keys and positions. The empty path is the whole content."""
    holder = {"content": json.loads(file.read_text("utf-8")) if file.exists() else {}}
    *parents, last = ("content", *steps)
    node = holder
    for step in parents:
        node = node[step]
    node[last] = value
    file.write_text(json.dumps(holder["content"]), "utf-8")


def report(path, target=NEW):
    return without_rehearsals(ckptdoctor.inspect(path, target=target).files[0])


def outcome(path, target=NEW):
    file = report(path, target)
    return file.verdict, [finding.code for finding in file.findings]


@pytest.mark.parametrize(
    ("case", "name", "steps", "value"),
    [
        (MODEL, CONFIG, (), []),
        (MODEL, CONFIG, ("model_type",), 7),
        (MODEL, CONFIG, ("model_type",), None),
        (MODEL, CONFIG, ("id2label",), [1]),
        (MODEL, CONFIG, ("auto_map",), None),
        (MODEL, CONFIG, ("transformers_weights",), [1]),
        (MODEL, "tokenizer_config.json", ("added_tokens_decoder",), []),
        (MODEL, "tokenizer_config.json", ("padding_side",), 7),
        (SHARDS, INDEX, ("metadata",), []),
        (SHARDS, INDEX, ("weight_map",), None),
        (SHARDS, INDEX, ("weight_map", "bert.embeddings.LayerNorm.bias"), 7),
        (BPE, TOKENIZER, ("version",), 1.5),
        (BPE, TOKENIZER, ("added_tokens", 0, "id"), True),
        (BPE, TOKENIZER, ("model", "vocab", "a"), "x"),
        (BPE, TOKENIZER, ("model", "merges", 0), "x"),
        (BPE, TOKENIZER, ("model", "fuse_unk"), 7),
        (BPE, TOKENIZER, ("pre_tokenizer",), []),
        (PLAIN, STATE, ("_data_files",), {}),
        (PLAIN, STATE, ("_data_files", 0, "filename"), 7),
        (PLAIN, STATE, ("_format_kwargs",), None),
        (PLAIN, STATE, ("_format_type",), 7),
        (PLAIN, STATE, ("_split",), [1]),
        (PLAIN, INFO, ("features",), []),
        (PLAIN, INFO, ("features", "a", "dtype"), 7),
        (PLAIN, INFO, ("features", "a", "_type"), None),
        (LABELS, INFO, ("features", "y", "names"), 7),
        (FIXED, INFO, ("features", "v", "length"), "x"),
        (BUILT, INFO, ("splits",), None),
        (BUILT, INFO, ("splits", "train", "num_examples"), 1.5),
        (BUILT, INFO, ("version",), "x"),
        (SPLIT, "dataset_dict.json", ("splits",), "x"),
    ],
)
def test_a_refused_type_fails(sample, case, name, steps, value):
    folder = sample(case)
    assert outcome(folder, OLD) == outcome(folder, NEW) == ("loads", [])
    put(folder / name, steps, value)
    assert outcome(folder, OLD) == outcome(folder, NEW) == ("fails", ["field-wrong"])


@pytest.mark.parametrize(
    ("case", "name", "key", "value"),
    [
        (MODEL, CONFIG, "hidden_size", "8"),
        (MODEL, CONFIG, "hidden_size", None),
        (MODEL, CONFIG, "num_attention_heads", [1]),
        (MODEL, CONFIG, "layer_norm_eps", "1e-12"),
        (MODEL, CONFIG, "use_cache", "false"),
        (MODEL, CONFIG, "pad_token_id", "x"),
        (MODEL, CONFIG, "text_config", {"hidden_size": "8"}),
        (MODEL, "generation_config.json", "num_beams", "4"),
        (MODEL, "special_tokens_map.json", "pad_token", 0),
        (PLAIN, STATE, "_output_all_columns", "false"),
        (PLAIN, STATE, "_indices_data_files", 7),
    ],
)
def test_an_unusual_type_is_unknown(sample, case, name, key, value):
    folder = sample(case)
    put(folder / name, (key,), value)
    assert outcome(folder) == ("unknown", ["field-doubtful"])


@pytest.mark.parametrize(
    ("case", "name", "changes"),
    [
        (MODEL, CONFIG, {"model_type": "segformer", "num_attention_heads": [1, 2, 5, 8]}),
        (MODEL, CONFIG, {"model_type": "gpt_neo", "intermediate_size": None}),
        (MODEL, CONFIG, {"eos_token_id": [2], "head_dim": None, "hidden_dropout_prob": 0}),
        (MODEL, CONFIG, {"a_setting_of_its_own": {"hidden_size": "wide"}}),
        (PLAIN, STATE, {"_fingerprint": 7, "_format_type": "np"}),
        (PLAIN, INFO, {"citation": [1], "version": "1.0.0", "splits": []}),
    ],
)
def test_what_a_library_accepts_still_loads(sample, case, name, changes):
    folder = sample(case)
    samples.edit_json(folder / name, **changes)
    assert outcome(folder) == ("loads", [])


def test_transformers_5_accepts_more(sample):
    folder = sample(MODEL)
    put(folder / CONFIG, ("quantization_config",), None)
    assert outcome(folder, NEW) == ("loads", [])
    assert outcome(folder, OLD) == ("fails", ["field-wrong"])
    assert report(folder, OLD).findings[0].advice == ("use transformers>=5.0",)


def test_an_unmeasured_release_fails_only_if_it_cannot_find_the_data(sample):
    folder, target = sample(PLAIN), f"datasets==2.14.0,{PLATFORM}"
    samples.edit_json(folder / STATE, _split=7)
    assert outcome(folder, target) == ("unknown", ["field-doubtful"])
    samples.edit_json(folder / STATE, _split=None, _data_files=7)
    assert outcome(folder, target) == ("fails", ["field-wrong"])


def test_the_finding_names_the_field_and_both_types(sample):
    folder = sample(SPLIT)
    put(folder / "test" / STATE, ("_data_files", 0, "filename"), None)
    (finding,) = report(folder).findings
    assert finding.member == "test/state.json"
    assert finding.message == (
        "_data_files[0].filename in state.json is null, where datasets needs a string"
    )


def test_an_absent_field_is_named(sample):
    folder = sample(SHARDS)
    (folder / INDEX).write_text('{"weight_map": {}}')
    for path in (folder, folder / INDEX):
        (finding,) = report(path).findings
        assert finding.code == "field-wrong" and finding.message.startswith("metadata in")


def test_a_format_that_datasets_lacks_is_not_said_to_load(sample):
    folder = sample(PLAIN)
    samples.edit_json(folder / STATE, _format_type="x")
    assert report(folder).verdict == "unknown"


def test_a_wrong_field_hides_no_cut(sample):
    folder = sample(PLAIN)
    samples.edit_json(folder / STATE, _output_all_columns=None)
    samples.cut(next(folder.glob("*.arrow")))
    assert outcome(folder) == ("fails", ["truncated", "field-doubtful"])


def test_the_tokenizer_of_another_library_is_not_condemned(tmp_path):
    (tmp_path / TOKENIZER).write_text('"a JSON string"')
    assert report(tmp_path / TOKENIZER).verdict == "unknown"


def _places(value, steps=()):
    yield steps, value
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        is_uniform = steps[-1:] in (("vocab",), ("weight_map",))
        for key in keys[:1] if is_uniform else keys:
            yield from _places(value[key], (*steps, key))


@pytest.mark.parametrize(
    ("case", "name"),
    [
        (MODEL, CONFIG),
        (SHARDS, INDEX),
        ("tokenizers-0.23.3/metaspace", TOKENIZER),
        ("datasets-1.0.2/sliced", STATE),
        ("datasets-3.6.0/structs", INFO),
        (BUILT, INFO),
        (SPLIT, "dataset_dict.json"),
    ],
)
def test_no_wrong_type_is_taken_for_damage(sample, case, name):
    folder = sample(case)
    original = (folder / name).read_text("utf-8")
    for steps, right in _places(json.loads(original)):
        for value in (None, 7, "x", [[]], {"x": [None]}):
            if type(value) is not type(right):
                (folder / name).write_text(original, "utf-8")
                put(folder / name, steps, value)
                stages = {registry.rules()[code].stage for code in outcome(folder)[1]}
                assert Stage.FILE not in stages, (steps, value)


def test_a_cache_keeps_a_model_with_a_wrong_field(sample, repository, cache, contents, tmp_path):
    folder = sample(SHARDS)
    snapshot = repository("m", sorted(folder.iterdir()))
    put(snapshot / INDEX, ("weight_map",), [])
    before = contents(tmp_path / "hub")
    code, _ = cache(tmp_path / "hub", "--fix", "--idle", "0")
    assert code == 1 and contents(tmp_path / "hub") == before
