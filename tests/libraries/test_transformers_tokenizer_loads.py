"""Tokenizers and processors that one real release saves, and another loads."""

import json
import shutil
import socket

import pytest

SETTINGS = "tokenizer_config.json"
KIT = """
import json, os, numpy, tokenizers as k, transformers as t
TEXT = "the quick brown fox jumps over a lazy dog. Hello World, it's 12345 o'clock (Monday)!"

def trained(pre_tokenizer, decoder):
    made = k.Tokenizer(k.models.BPE())
    made.pre_tokenizer, made.decoder = pre_tokenizer, decoder
    special = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
    made.train_from_iterator([TEXT] * 4, k.trainers.BpeTrainer(special_tokens=special))
    return made

def byte_level():
    return trained(k.pre_tokenizers.ByteLevel(add_prefix_space=False), k.decoders.ByteLevel())

def use(path):
    found = {}
    if os.path.exists(path + "/tokenizer_config.json"):
        loaded = t.AutoTokenizer.from_pretrained(path)
        found = dict(loaded(TEXT + " <x>"), text=loaded.decode(loaded.encode(TEXT)))
        if loaded.chat_template:
            found["prompt"] = loaded.apply_chat_template([{"content": "hi"}], tokenize=False)
    if os.path.exists(path + "/processor_config.json"):
        loaded = t.AutoProcessor.from_pretrained(path)
        found["shape"] = list(loaded.feature_extractor(numpy.zeros(99)).input_features[0].shape)
        found["words"] = loaded.tokenizer.tokenize(TEXT)
    return found

def report(*paths):
    print(json.dumps({os.path.basename(path): use(path) for path in paths}))
"""
SAVE_NEW = """
made = t.TokenizersBackend(tokenizer_object=byte_level(), extra_special_tokens=["<x>"])
made.chat_template = "{% for m in messages %}<x>{{ m.content }}{% endfor %}"
made.save_pretrained("chat")
model = json.loads(trained(k.pre_tokenizers.Metaspace(), k.decoders.Metaspace()).to_str())["model"]
words = dict(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))
t.LlamaTokenizer(**words).save_pretrained("no_bos")
t.LlamaTokenizer(**words, add_prefix_space=False).save_pretrained("no_space")
model = json.loads(byte_level().to_str())["model"]
words = dict(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))
t.GPT2Tokenizer(**words).save_pretrained("gpt2")
t.CLIPTokenizer({"<|endoftext|>": 0, "a</w>": 1}, []).save_pretrained("clip")
extra = ["<|startoftranscript|>", "<|notimestamps|>"]
made = t.WhisperTokenizer(**words, extra_special_tokens=extra)
t.WhisperProcessor(t.WhisperFeatureExtractor(feature_size=8), made).save_pretrained("whisper")
report("chat", "no_bos", "no_space", "whisper")
"""
SAVE_OLD = """
made = byte_level()
made.normalizer = k.normalizers.Lowercase()
t.GPT2TokenizerFast(tokenizer_object=made).save_pretrained("lower")
t.LlamaTokenizerFast(tokenizer_object=byte_level()).save_pretrained("eos")
settings = json.load(open("eos/tokenizer_config.json"))
settings.update(add_eos_token=True, model_input_names=["input_ids", "attention_mask"])
json.dump(settings, open("eos/tokenizer_config.json", "w"))
t.GPT2TokenizerFast(tokenizer_object=byte_level()).save_pretrained("gpt2")
t.ConvNextImageProcessor().save_pretrained("image")
report("lower", "eos")
"""


@pytest.fixture(scope="module")
def new(new_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    return folder, new_stack.run(KIT + SAVE_NEW, folder)


@pytest.fixture(scope="module")
def old(old_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    return folder, old_stack.run(KIT + SAVE_OLD, folder)


def outcome(stack, folder, **options):
    report = stack.inspect(folder, **options)
    return report.verdict, {f.code for f in report.findings if f.effect != "loads"}


def edited(source, tmp_path, name=SETTINGS, **changes):
    folder = shutil.copytree(source, tmp_path / "edited", dirs_exist_ok=True)
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    return folder


def rescue(saved, reader, causes, tmp_path):
    folder, expected = saved
    for name, codes in causes.items():
        assert outcome(reader, folder / name)[1] - {"tokenizer-too-new"} == codes, name
        assert reader.convert(folder / name, tmp_path / name).status == "converted", name
        assert outcome(reader, tmp_path / name) == ("loads", set()), name
    assert reader.run(f"{KIT}\nreport(*{list(causes)})", tmp_path) == expected


def test_what_transformers_5_saved_is_the_same_in_4(new, old_stack, tmp_path):
    causes = {
        "chat": {"preprocessing-class", "chat-template"},
        "no_bos": {"tokens-differ"},
        "no_space": {"preprocessing-refused"},
        "whisper": {"processor-nested", "preprocessing-refused"},
    }
    rescue(new, old_stack, causes, tmp_path)


def test_what_transformers_4_saved_is_the_same_in_5(old, new_stack, tmp_path):
    rescue(old, new_stack, {"lower": {"tokens-differ"}, "eos": {"tokens-differ"}}, tmp_path)


def test_healthy_folders_load(old, new, old_stack, new_stack):
    for name in ("lower", "eos", "gpt2", "image"):
        assert outcome(old_stack, old[0] / name) == ("loads", set()), name
    for folder in (old[0] / "gpt2", old[0] / "image", *new[0].iterdir()):
        assert outcome(new_stack, folder) == ("loads", set()), folder


def test_a_vocabulary_without_an_unknown_token_loads(old_stack, tmp_path):
    old_stack.run("""
        import tokenizers, transformers
        made = tokenizers.Tokenizer(tokenizers.models.Unigram([("t", -1.0), ("o", -1.0)], None))
        transformers.PreTrainedTokenizerFast(tokenizer_object=made).save_pretrained("few")
    """)
    assert old_stack.inspect(tmp_path / "few").verdict == "loads"


def test_a_named_slow_class_gets_its_files(new, old_stack, tmp_path):
    call = {"loader": "transformers.GPT2Tokenizer"}
    assert "preprocessing-refused" in outcome(old_stack, new[0] / "gpt2", **call)[1]
    assert old_stack.convert(new[0] / "gpt2", tmp_path / "out", **call).status == "converted"
    for name in ("tokenizer.json", "merges.txt", "vocab.json"):
        assert (tmp_path / "out" / name).exists()
    (tmp_path / "out/tokenizer.json").unlink()
    assert outcome(old_stack, tmp_path / "out", **call) == ("loads", set())
    (tmp_path / "out/vocab.json").write_text('{"a": ')
    assert outcome(old_stack, tmp_path / "out", **call) == ("fails", {"truncated"})


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tokenizer_class": "UnheardOfTokenizer"}, ("fails", {"preprocessing-class"})),
        ({"padding_side": "middle"}, ("fails", {"preprocessing-refused"})),
        ({"sanitize_control_tokens": True}, ("unknown", {"preprocessing-setting"})),
        ({"sanitize_control_tokens": False}, ("loads", set())),
        ({"add_prefix_space": True}, ("loads", set())),
    ],
)
def test_edited_settings(old, old_stack, tmp_path, changes, expected):
    assert outcome(old_stack, edited(old[0] / "gpt2", tmp_path, **changes)) == expected


def test_the_refused_setting_is_named(old, old_stack, tmp_path):
    report = old_stack.inspect(edited(old[0] / "gpt2", tmp_path, padding_side="middle"))
    assert report.findings[0].message.endswith("setting padding_side")


def test_tokens_in_files_that_are_not_read(old, old_stack, tmp_path):
    folder = edited(old[0] / "gpt2", tmp_path, "special_tokens_map.json", pad_token="</s>")
    assert outcome(old_stack, folder) == ("unusable", {"special-tokens"})
    assert old_stack.convert(folder, tmp_path / "out").report.verdict == "loads"
    (tmp_path / "out/added_tokens.json").write_text('{"<new>": 99}')
    assert outcome(old_stack, tmp_path / "out") == ("unusable", {"special-tokens"})


def test_a_tokenizer_without_a_vocabulary_does_not_load(new, new_stack, tmp_path):
    folder = edited(new[0] / "gpt2", tmp_path)
    (folder / "tokenizer.json").unlink()
    assert outcome(new_stack, folder) == ("unusable", {"part-missing"})


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"image_processor_type": "UnheardOfImageProcessor"}, ("fails", {"preprocessing-class"})),
        ({"size": {"diagonal": 3}}, ("fails", {"preprocessing-refused"})),
        ({"do_sharpen": True}, ("unknown", {"preprocessing-setting"})),
        ({"do_sharpen": False, "data_format": "channels_first"}, ("loads", set())),
    ],
)
def test_edited_image_processors(old, old_stack, tmp_path, changes, expected):
    folder = edited(old[0] / "image", tmp_path, "preprocessor_config.json", **changes)
    assert outcome(old_stack, folder) == expected


def test_a_fast_image_processor_becomes_the_slow_one(old, old_stack, tmp_path):
    changes = {"image_processor_type": "ConvNextImageProcessorFast"}
    folder = edited(old[0] / "image", tmp_path, "preprocessor_config.json", **changes)
    assert outcome(old_stack, folder) == ("fails", {"preprocessing-class"})
    assert old_stack.convert(folder, tmp_path / "out", verify=True).report.verdict == "loads"


def test_own_code_and_templates_never_run(old, old_stack, new_stack, tmp_path, monkeypatch):
    mark = tmp_path / "ran"
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
        folder = edited(
            old[0] / "gpt2",
            tmp_path,
            tokenizer_class="OwnTokenizer",
            auto_map={"AutoTokenizer": ["own.OwnTokenizer", "some/where--own.OwnTokenizer"]},
            chat_template="{{ raise_exception('rendered') }}",
        )
        own = {"image_processor_type": "OwnProcessor", "auto_map": {"AutoImageProcessor": "own.A"}}
        (folder / "preprocessor_config.json").write_text(json.dumps(own))
        for name in ("own.py", "transformers.py"):
            (folder / name).write_text(f"open({str(mark)!r}, 'w')")
        for stack in (old_stack, new_stack):
            assert outcome(stack, folder) == ("unknown", {"preprocessing-class"})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not mark.exists()
