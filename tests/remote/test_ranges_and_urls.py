import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ckptdoctor.model.errors import Unreadable
from ckptdoctor.remote import ranged, urls

DATA = random.Random(0).randbytes(10 * ranged.EDGE + 7)
READS = st.lists(st.tuples(st.integers(0, len(DATA)), st.integers(0, 3 * ranged.EDGE)), max_size=30)


@settings(deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(READS)
def test_any_reads_give_the_files_bytes_and_fetch_none_twice(reads):
    asked = []

    def request(start, end):
        asked.append((start, end))
        return DATA[start:end]

    source = ranged.Ranged("https://host/a.pt", len(DATA), request)
    for offset, size in reads:
        assert source.read(offset, size) == DATA[offset : offset + size]
    edges = [edge for pair in sorted(asked) for edge in pair]
    assert edges == sorted(edges)


def test_reading_everything_keeps_a_bounded_part():
    source = ranged.Ranged("https://host/a.pt", 1 << 28, lambda start, end: bytes(end - start))
    assert sum(map(len, source.chunks())) == 1 << 28
    assert sum(len(data) for _, data in source.parts) <= ranged.MOST_KEPT + ranged.MOST_AHEAD


@pytest.mark.parametrize(
    ("body", "said"),
    [(b"", "dropped"), (b"x", "only a few bytes"), (DATA, "ignores range")],
    ids=len,
)
def test_an_answer_of_another_length_is_unreadable(body, said):
    with pytest.raises(Unreadable, match=said):
        ranged.Ranged("s3://bucket/a.pt", len(DATA), lambda start, end: body).read(0, 10)


@pytest.mark.parametrize("version", ["?generation=7", "#7"])
def test_a_generation_hides_no_suffix(version):
    assert urls.address(f"gs://bucket/a.safetensors{version}") == "gs://bucket/a.safetensors"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host:8080/a.pt", "https://***@host:8080/a.pt"),
        ("https://token@host/a.pt", "https://***@host/a.pt"),
        ("https://me:pa/s?s#@host/a.pt", "https://***@host/a.pt"),
        ("https://host/a.pt?sig=abc&download=true", "https://host/a.pt?sig=***&download=true"),
        ("https://host/a.pt?dG9rZW4=#access_token=1", "https://host/a.pt?***"),
        ("s3://bucket/a.pt?X-Amz-Signature=1", "s3://bucket/a.pt?X-Amz-Signature=***"),
        ("https://[::1]:8080/me@home/a.pt", None),
        ("hf://org/model@main/a.pt", None),
        ("s3://bucket/why?.pt", None),
        ("runs/me:pw@host?a=b.pt", None),
        ("C://runs/a.pt?a=b", None),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert urls.shown(url) == (shown or url)
    assert urls.shown(urls.shown(url)) == (shown or url)


def test_a_librarys_message_loses_the_secrets_of_every_url():
    said = "403 for 'https://cdn/x?Policy=abc': bad key s/t of me"
    assert urls.scrubbed(said, "https://me:s%2Ft@host/a.pt") == (
        "403 for 'https://cdn/x?Policy=***': bad key *** of ***"
    )
