"""Writes the samples with real releases, and loads files with them. Valid from Python 3.6 on.

    python real.py versions
    python real.py write LIBRARY FOLDER     the samples, and expected.json with their values
    python real.py load JOBS.json           [[library, path], ...]: an error or a value for each

The answer is JSON on the last line of the output. tools/accuracy.py drives this.
"""

import glob
import hashlib
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings

LIBRARIES = ("datasets", "pyarrow", "tokenizers", "transformers", "torch", "spacy")
TEXT = "ab abc <s>ab cab zq"
SENTENCE = "Mira Holt sailed to Oslo"


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def rows_of(data):
    if isinstance(data, dict):
        return {str(split): rows_of(part) for split, part in data.items()}
    return [data[n] for n in range(len(data))]


def doubled(row):
    return {"b": row["a"] * 2}


def builder(cache):
    import datasets as ds

    class Tally(ds.GeneratorBasedBuilder):
        VERSION = ds.Version("1.0.0")

        def _info(self):
            columns = {"a": ds.Value("int64"), "v": ds.Sequence(ds.Value("int32"))}
            return ds.DatasetInfo(features=ds.Features(columns))

        def _split_generators(self, manager):
            return [ds.SplitGenerator("train", gen_kwargs={"starts": [0, 6]})]

        def _generate_examples(self, starts):
            for shard, start in enumerate(starts):
                for n in range(start, start + 6):
                    key = getattr(ds.builder, "Key", None)
                    yield key(shard, n) if key else n, {"a": n, "v": [n] * (n % 3)}

    Tally.DEFAULT_WRITER_BATCH_SIZE = Tally._writer_batch_size = 4
    return Tally(cache_dir=cache)


def write_datasets():
    import datasets as ds

    def made(columns, **types):
        return ds.Dataset.from_dict(columns, features=ds.Features(types) if types else None)

    number, plain = ds.Value("int64"), made({"a": list(range(20))})
    rows = made({"a": list(range(3000))})
    inner = ds.Sequence(number)
    samples = {
        "plain": plain,
        "batches": rows.map(doubled, cache_file_name=os.path.abspath("mapped.arrow")),
        "lists": made({"v": [[1, 2], []], "w": [[[1], [2, 3]], []], "d": [[{"x": 1}], []]}),
        "fixed": made({"v": [[1, 2]]}, v=ds.Sequence(number, length=2)),
        "structs": made({"s": [{"x": [1, 2]}]}, s=ds.Sequence({"x": number})),
        "labels": made({"y": [1, 0]}, y=ds.ClassLabel(names=["no", "yes"])),
        "array": made({"m": [[[1, 2], [3, 4]]]}, m=ds.Array2D((2, 2), "int64")),
        "selected": plain.select([7, 2, 5]),
        "split": plain.train_test_split(0.25, seed=1),
    }
    if not hasattr(ds, "List"):
        samples["nested"] = made({"s": [{"x": [[1], [2, 3]]}]}, s=ds.Sequence({"x": inner}))
    if hasattr(ds, "LargeList"):
        samples["large"] = made({"v": [[1, 2]]}, v=ds.LargeList(number))
    with tempfile.TemporaryDirectory() as cache:
        built = builder(cache)
        built.download_and_prepare()
        train = built.as_dataset(split="train")
        train.map(doubled, num_proc=2)
        shutil.copytree(built.cache_dir, "built", ignore=shutil.ignore_patterns("*.lock"))
        expected = {"built": rows_of(train)}
        samples["sliced"] = built.as_dataset(split="train[3:8]")
        for name, data in samples.items():
            data.save_to_disk(name)
            expected[name] = rows_of(data)
    os.remove("mapped.arrow")
    # In 1.0.0 to 1.0.2 this split gets a format without columns.
    split = plain.map(doubled, num_proc=2).train_test_split(0.25, seed=1)
    split.save_to_disk("story")
    split.reset_format()
    return dict(expected, story=rows_of(split))


def load_datasets(path):
    import datasets as ds

    if not os.path.basename(path).startswith("built"):
        return rows_of(ds.load_from_disk(path))
    with tempfile.TemporaryDirectory() as cache:
        first = builder(cache)
        folder = shutil.copytree(path, first.cache_dir)
        # Releases derive a script's name in different ways; a published dataset has one name.
        (train,) = glob.glob(os.path.join(folder, "*-train.arrow"))
        os.rename(train, os.path.join(folder, first.name + "-train.arrow"))
        reused = builder(cache)
        reused.download_and_prepare()
        return rows_of(reused.as_dataset(split="train"))


def write_tokenizers():
    import tokenizers as tk
    from tokenizers import models, normalizers, pre_tokenizers

    def bpe(merges=(("a", "b"), ("c", "ab")), **settings):
        tokens = ["?", "a", "b", "c", " ", "\u2581", "ab", "abc", "cab", "b ", "\u0120"]
        ids = {token: n for n, token in enumerate(tokens)}
        return models.BPE(ids, list(merges), unk_token="?", **settings)

    def save(name, model, **steps):
        tokenizer = tk.Tokenizer(model)
        tokenizer.add_special_tokens(["<s>"])
        for section, step in steps.items():
            setattr(tokenizer, section, step)
        os.mkdir(name)
        tokenizer.save(name + "/tokenizer.json")
        expected[name + "/tokenizer.json"] = tokenizer.encode(TEXT).ids

    expected, words = {}, pre_tokenizers.Whitespace()
    version = tuple(map(int, tk.__version__.split(".")[:2]))
    pieces = [(piece, -1.0) for piece in ("?", "a", "b", "c", "\u2581", "b\u2581a", "<0x7A>")]
    pieces.append(("<0x71>", -1.0))
    save("bpe", bpe(), pre_tokenizer=words)
    save("wordpiece", models.WordPiece({"[UNK]": 0, "ab": 1, "##c": 2}), pre_tokenizer=words)
    save(
        "metaspace",
        bpe(),
        pre_tokenizer=pre_tokenizers.Metaspace(),
        decoder=tk.decoders.Metaspace(),
    )
    if version >= (0, 19):
        save("whole-words", bpe(ignore_merges=True), pre_tokenizer=words)
        save("bytes", models.Unigram(pieces, 0, True), pre_tokenizer=words)
        for name, settings in (
            ("first", {"prepend_scheme": "first"}),
            ("unsplit", {"split": False}),
        ):
            save(
                name, models.Unigram(pieces, 0), pre_tokenizer=pre_tokenizers.Metaspace(**settings)
            )
        never = pre_tokenizers.Metaspace(prepend_scheme="never")
        save("never", models.Unigram(pieces, 0), pre_tokenizer=never)
    if version >= (0, 22):
        save("spaced", bpe([("b", " ")]))
        save("byte-level", bpe(), normalizer=normalizers.ByteLevel())
        save("fixed-length", bpe(), pre_tokenizer=pre_tokenizers.FixedLength(3))
    return expected


def load_tokenizers(path):
    import tokenizers

    return list(tokenizers.Tokenizer.from_file(path).encode(TEXT).ids)


def weights_of(model):
    return {key: value.tolist() for key, value in model.state_dict().items()}


def write_transformers():
    import torch
    import transformers as tf

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 8}
    sizes.update(vocab_size=16, num_hidden_layers=1, num_attention_heads=1)
    model = tf.BertForMaskedLM(tf.BertConfig(**sizes))
    model.save_pretrained("safe")
    model.save_pretrained("safe-shards", max_shard_size=2000)
    expected = dict.fromkeys(("safe", "safe-shards"), weights_of(model))
    if int(tf.__version__.split(".")[0]) < 5:
        model.save_pretrained("bin", safe_serialization=False)
        model.save_pretrained("bin-shards", safe_serialization=False, max_shard_size=2000)
        expected.update(dict.fromkeys(("bin", "bin-shards"), weights_of(model)))
    else:
        sizes.update(pad_token_id=0, global_attn_every_n_layers=1)
        model = tf.ModernBertForMaskedLM(tf.ModernBertConfig(**sizes))
        model.save_pretrained("recent")
        expected["recent"] = weights_of(model)
    return expected


def load_transformers(path):
    import transformers

    return weights_of(transformers.AutoModelForMaskedLM.from_pretrained(path))


def run_project(folder):
    command = [sys.executable, "-m", "spacy", "project", "run", "go", folder]
    subprocess.check_output(command, stderr=subprocess.STDOUT)


def entities(doc):
    return [[entity.text, entity.label_] for entity in doc.ents]


def write_spacy():
    import spacy
    from spacy.tokens import DocBin

    spacy.util.fix_random_seed(0)
    nlp, gold = spacy.blank("xx"), {"entities": [(0, 9, "WHO"), (20, 24, "WHERE")]}
    if spacy.__version__.startswith("2"):
        nlp.add_pipe(nlp.create_pipe("ner"))
        nlp.get_pipe("ner").add_label("WHO")
        nlp.begin_training(component_cfg={"ner": {"token_vector_width": 8, "embed_size": 8}})
    else:
        small = {"hidden_width": 8, "tok2vec": {"width": 8, "depth": 1, "embed_size": 40}}
        nlp.add_pipe("ner", config={"model": small})
        examples = [spacy.training.Example.from_dict(nlp.make_doc(SENTENCE), gold)]
        optimizer = nlp.initialize(lambda: examples)
        for _ in range(60):
            nlp.update(examples, sgd=optimizer)
    nlp.to_disk("pipeline")
    docs = DocBin(attrs=["ENT_IOB", "ENT_TYPE"])
    docs.add(nlp(SENTENCE))
    with open("docs.spacy", "wb") as file:
        file.write(docs.to_bytes())
    expected = dict.fromkeys(("pipeline", "docs.spacy"), entities(nlp(SENTENCE)))
    if not spacy.__version__.startswith("2"):
        os.mkdir("project")
        step = {"name": "go", "script": ["touch out ran"], "outputs": ["out"]}
        with open("project/project.yml", "w") as file:
            json.dump({"commands": [step]}, file)
        run_project("project")
        os.remove("project/ran")
        expected["project/project.lock"] = True
    return expected


def load_spacy(path):
    import spacy
    from spacy.tokens import DocBin

    if path.endswith(".lock"):
        with tempfile.TemporaryDirectory() as scratch:
            project = shutil.copytree(os.path.dirname(path), os.path.join(scratch, "project"))
            run_project(project)
            if glob.glob(os.path.join(project, "ran")):
                warnings.warn("[rerun]", stacklevel=1)
        return True
    if path.endswith(".spacy"):
        with open(path, "rb") as file:
            docs = DocBin().from_bytes(file.read())
        return entities(next(docs.get_docs(spacy.blank("xx").vocab)))
    return entities(spacy.load(path)(SENTENCE))


def outcome(library, path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = {"value": digest(globals()["load_" + library](path))}
        except Exception as error:
            said = re.sub(r"\S*[/\\]\S*[/\\]\S*", "PATH", " ".join(str(error).split()))
            found = {"error": f"{type(error).__name__}: {said}"[:110]}
    said = sorted(set(re.findall(r"\[(W095|rerun)\]", " ".join(str(w.message) for w in caught))))
    return dict(found, warnings=said) if said else found


def versions():
    try:
        version = importlib.import_module("importlib.metadata").version
    except ImportError:

        def version(name):
            return importlib.import_module("pkg_resources").get_distribution(name).version

    found = {}
    for name in filter(importlib.import_module("importlib.util").find_spec, LIBRARIES):
        found[name] = version(name).partition("+")[0]
    return found


def main(action, *arguments):
    if action == "versions":
        return versions()
    if action == "load":
        with open(arguments[0]) as file:
            return [outcome(library, path) for library, path in json.load(file)]
    os.chdir(arguments[1])
    expected = {name: digest(v) for name, v in globals()["write_" + arguments[0]]().items()}
    with open("expected.json", "w") as file:
        json.dump(expected, file, indent=1, sort_keys=True)
    return sorted(expected)


if __name__ == "__main__":
    print("\n" + json.dumps(main(*sys.argv[1:])))
