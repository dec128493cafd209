import json

import pytest

import ckptdoctor

PLATFORM = "python==3.11,numpy==1.26,os=linux,device=cpu"


def codes(path, target):
    file = ckptdoctor.inspect(path, target=f"{target},{PLATFORM}").files[0]
    return file.verdict, sorted({finding.code for finding in file.findings})


def test_joined_merges_are_what_the_older_release_wrote(sample):
    new, old = (
        sample(f"tokenizers-{v}/bpe/tokenizer.json", f"{v}/tokenizer.json")
        for v in ("0.23.3", "0.19.1")
    )
    target = f"tokenizers==0.19.1,torch==2.6.0,{PLATFORM}"
    assert ckptdoctor.convert(new, in_place=True, target=target)[0].status == "converted"
    assert json.loads(new.read_text("utf-8")) == json.loads(old.read_text("utf-8"))


@pytest.mark.parametrize("version", ["0.12.1", "1.0.0"])
def test_an_unmeasured_tokenizers_is_not_said_to_load(sample, version):
    file = sample("tokenizers-0.13.3/bpe/tokenizer.json")
    assert codes(file, f"tokenizers=={version},torch==2.6.0") == ("unknown", ["reader-unknown"])


def test_a_token_with_a_space_is_not_joined(sample):
    file = sample("tokenizers-0.23.3/spaced/tokenizer.json")
    target = f"tokenizers==0.19.1,torch==2.6.0,{PLATFORM}"
    assert ckptdoctor.convert(file, in_place=True, target=target)[0].status == "refused"
