"""Skimming and the full machine say the same of any pickle, and what is skimmed is kept whole."""

import collections
import contextlib
import datetime
import decimal
import io
import pickle
import pickletools
import random
from pathlib import Path
from unittest import mock

import numpy
import own_code
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kit import INSIDE, NEW, OLD, convert, inspect
from portrait import portrait

import ckptdoctor
from ckptdoctor.diagnosis import examination
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.formats import detect
from ckptdoctor.model.source import Memory
from ckptdoctor.pickles import skimming
from ckptdoctor.pickles.dry_run import DryRun
from ckptdoctor.pickles.emitter import Emitter
from ckptdoctor.pickles.machine import parse
from ckptdoctor.pickles.window import BrokenPickle

seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
JUDGES = [Judge(Options(targets=(target,), code_paths=(str(INSIDE),))) for target in (OLD, NEW)]
SEEDS, PROTOCOLS = st.integers(0, 1 << 32), st.integers(2, 5)
PASS_OVER = DryRun.pass_over
WORDS = [f"wörd {number}" for number in range(40)]


@contextlib.contextmanager
def skimming_from(offset):
    """From offset 0, even the smallest batch is skimmed."""
    limits = dict.fromkeys(["WORTH_SKIMMING", "WORTH_LEARNING", "LARGEST_FRAME"], 0)
    limits |= dict.fromkeys(["SMALLEST_BATCH", "SMALLEST_RECORD", "BATCH"], 1)
    with mock.patch.multiple(skimming, FIRST_SKIMMED=offset, **limits):
        yield


def everywhere():
    return skimming_from(0)


def nowhere():
    return skimming_from(1 << 60)


class Values:
    """Irregular records, which share some of their parts."""

    def __init__(self, seed):
        self.random, self.earlier, self.earlier_keys = random.Random(seed), [None], [()]
        self.leaves = self.random.sample(self.all_leaves(), 4)
        self.containers = self.random.sample(range(9), self.random.choice([1, 3]))

    def all_leaves(self):
        chance = self.random
        return [
            lambda: chance.choice(WORDS),
            lambda: f"text {chance.random()}" * chance.choice([1, 1, 1, 20, 300]),
            lambda: chance.getrandbits(chance.choice([7, 15, 30, 90])),
            chance.random,
            lambda: chance.randbytes(chance.choice([0, 5, 300])),
            lambda: chance.choice([None, True, False]),
            lambda: chance.choice(self.earlier),
            lambda: numpy.ones(chance.randrange(3), chance.choice(["f4", "i2"])),
            lambda: numpy.float32(chance.random()),
            lambda: chance.choice(
                [datetime.date(2020, 1, 2), decimal.Decimal(chance.randrange(9))]
            ),
            lambda: bytearray(b"ab"),
        ]

    def key(self):
        number, word = self.random.randrange(99), self.random.choice(WORDS)
        self.earlier_keys.append(self.random.choice([number, word, (number, (word,))]))
        return self.random.choice(self.earlier_keys[-5:])

    def value(self, depth):
        if depth == 0 or self.random.random() < 0.3:
            return self.random.choice(self.leaves)()
        parts = [self.value(depth - 1) for _ in range(self.random.randrange(5))]
        entries = {self.key(): part for part in parts}
        made = [
            parts,
            tuple(parts),
            entries,
            set(entries),
            frozenset(entries),
            collections.OrderedDict(entries),
            collections.defaultdict(list, entries),
            collections.deque(parts),
            own_code.Config(**{f"k{n}": part for n, part in enumerate(parts)}),
        ][self.random.choice(self.containers)]
        self.earlier.append(made)
        return made


def generated(seed):
    values = Values(seed)
    records = [[values.value(3) for _ in range(4)] for _ in range(4)]
    records[2].append(records)
    return records, values.value(2), values.earlier[-3:]


def alike(seed, protocol):
    """Records of one layout, in batches of six, and then values that share their parts."""
    chance, stream = random.Random(seed), io.BytesIO()
    kind, records = chance.choice([dict, own_code.Config]), []
    for number in range(40):
        ids = chance.choices(range(300), k=chance.randrange(2, 5))
        records.append(kind(name=f"é{number}", ids=ids, label=chance.choice([None, True])))
    fields = [each if kind is dict else vars(each) for each in records]
    pickler = pickle._Pickler(stream, protocol)
    pickler._BATCHSIZE = 6
    slots = [[] for _ in range(260)]  # a template knows only the long form of a slot's number
    pickler.dump((slots, records, [{each["name"]: each["ids"]} for each in fields]))
    return stream.getvalue()


def findings(data):
    reading = detect.read(Memory(bytes(data)))
    found = []
    for judge in JUDGES:
        report = examination.report_on(reading, "file.pkl", judge)
        found += [(f.code, f.effect, f.message, f.offset, f.fixes) for f in report.findings]
    return found


def assert_same_findings(data):
    with nowhere():
        wanted = findings(data)
    with everywhere():
        assert findings(data) == wanted


def skimmed_share(data):
    return sum(span.end - span.start for span in parse(Memory(data)).folding.spans) / len(data)


def test_the_generated_values_are_really_skimmed():
    with everywhere():
        shares = [skimmed_share(pickle.dumps(generated(seed), 4)) for seed in range(20)]
    assert sum(shares) / len(shares) > 0.3


@settings(seeded, max_examples=50)
@given(SEEDS, PROTOCOLS, st.booleans())
def test_sound_pickles(seed, protocol, is_optimized):
    data = pickle.dumps(generated(seed), protocol)
    assert_same_findings(pickletools.optimize(data) if is_optimized else data)


def damaged(seed, protocol):
    sound = pickle.dumps(generated(seed), protocol) if seed % 3 else alike(seed, protocol)
    chance, data = random.Random(seed), bytearray(sound)
    starts = [start for _, _, start in pickletools.genops(bytes(data))]
    index = chance.randrange(len(starts) // 3, len(starts) - 1)
    start, end = starts[index], starts[index + 1]
    harm = chance.randrange(5)
    if harm == 0:
        data[chance.randrange(start, end)] = chance.randrange(256)
    elif harm == 1:
        del data[start:end]
    elif harm == 2:
        other = chance.randrange(len(starts) - 1)
        data[start:end] = data[starts[other] : starts[other + 1]]
    elif harm == 3:
        data[start:start] = chance.choice([b"]", b"}", b"(", b"\x85", b"h\xfe", b"q\x01", b"Nb"])
    else:
        del data[chance.randrange(start, end) :]
    return bytes(data)


@settings(seeded, max_examples=200)
@given(SEEDS, PROTOCOLS)
def test_damaged_pickles(seed, protocol):
    assert_same_findings(damaged(seed, protocol))


@settings(seeded, max_examples=60)
@given(SEEDS, PROTOCOLS, PROTOCOLS, st.booleans())
def test_what_is_written_again_has_the_same_values_and_sharing(seed, protocol, wanted, copies):
    data = pickle.dumps(generated(seed), protocol)
    with everywhere():
        parsed = parse(Memory(data))
    again = b"".join(Emitter(wanted, parsed, keeps_data=copies).chunks(parsed.root))
    assert max(opcode.proto for opcode, _, _ in pickletools.genops(again)) <= wanted
    assert portrait(pickle.loads(again)) == portrait(pickle.loads(data))


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("seed", [0, 1])
def test_records_that_are_alike_pass_by_a_template(seed, protocol):
    data = alike(seed, protocol)
    with everywhere(), mock.patch.object(DryRun, "pass_over", autospec=True) as passed:
        passed.side_effect = PASS_OVER
        parsed = parse(Memory(data))
    again = b"".join(Emitter(protocol, parsed, keeps_data=True).chunks(parsed.root))
    assert passed.call_count > 2 and portrait(pickle.loads(again)) == portrait(pickle.loads(data))
    assert_same_findings(data)


def long_list():
    records = [{"id": n, "words": WORDS[n % 7 : n % 30], (n, "x"): 0.5} for n in range(9000)]
    records[7000]["odd"] = "marker"
    return pickle.dumps(records, 4)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"\x8c\x06marker", b"\x8c\x06mark\xffr", "utf-8"),
        (b"\x8c\x06marker", b"K\x00J\x00\x00\x00\x00a", "no list"),
        (b"\x8c\x06marker", b"K\x00" + b"j\x00\x00\x10\x00" + b"\x86", "memo slot"),
        (b"\x8c\x06marker", b"\x8c\x04markNb", "state of a plain value"),
        (b"\x8c\x06marker", b"\x8c\x04mark(e", "no list"),
        (b"\x8c\x03odd", b"(K\x00]t", "unhashable type 'list'"),
    ],
)
def test_one_fault_among_many_records_is_found(old, new, words):
    data = long_list()
    assert skimmed_share(data) > 0.8 and len(old) == len(new)
    with pytest.raises(BrokenPickle, match=words):
        parse(Memory(data.replace(old, new)))
    if not new.endswith((b"Nb", b"(e")):  # which only `weights_only` refuses
        with pytest.raises((pickle.UnpicklingError, UnicodeError, TypeError, AttributeError)):
            pickle.loads(data.replace(old, new))


@pytest.mark.parametrize("length", [300, 3000, 70_000])
def test_a_long_text_that_is_no_utf_8_is_found(length):
    data = pickle.dumps([f"{n:0{length if n % 100 == 0 else 9}}" for n in range(20_000)], 4)
    with pytest.raises(BrokenPickle, match="utf-8"):
        parse(Memory(data.replace(b"0000015000", b"000001\xff000")))


def test_one_odd_object_among_many_records_is_found_with_its_place():
    records = [(n, WORDS[n % 40], [n]) for n in range(30_000)]
    records[20_500] = Path("x"), 1
    torch.save(records, "a.pt")
    (finding,) = inspect("a.pt").findings
    assert (finding.code, finding.key_path) == ("weights-only", "[20500][0]")


@pytest.mark.parametrize(
    "key",
    [b"N" + b"\x85" * 300_000, b"N\x94" + b"".join(b"h%c\x86\x94" % n for n in range(2, 200))],
    ids=["deep", "doubled"],
)
def test_a_key_that_would_crash_or_stall_a_load_is_never_hashed(key):
    data = b"\x80\x04]\x94(N\x85N\x86\x94h\x01}(NNue(}(" + key + b"Nue."
    with everywhere():
        assert parse(Memory(data)).size == len(data)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
@everywhere()
def test_a_skimmed_dict_is_edited_compared_and_read_like_any_other(kind):
    table = kind((f"key{n}", numpy.full(2, n, "f4")) for n in range(1500))
    table["key1300"][0] = numpy.nan
    value = {"first": {1, 2}, "table": table, "tags": set(range(3000))}
    assert skimmed_share(pickle.dumps(value, 4)) > 0.3
    torch.save(value, "a.pt", pickle_protocol=4)
    report = inspect("a.pt", values=True, weights_only=False)
    assert report.findings[0].key_path == "table.key1300"
    assert convert("a.pt", plain=True, drop=["table.key1200"]).status == "converted"
    loaded = torch.load("out.pt")
    assert list(loaded["table"]) == [key for key in table if key != "key1200"]
    assert loaded["table"]["key1499"].tolist() == [1499, 1499]
    assert loaded["tags"] == value["tags"]
    (difference,) = ckptdoctor.diff("a.pt", "out.pt", deep=True).differences
    assert difference.key == "table.key1200"


def test_references_hold_across_records_that_are_copied_with_their_slots():
    before, after = ["before"], ["after"]
    data = pickle.dumps(
        [before, [(n, f"text {n}") for n in range(30_000)], after, after, before], 4
    )
    parsed = parse(Memory(data))
    loaded = pickle.loads(b"".join(Emitter(4, parsed, keeps_data=True).chunks(parsed.root)))
    assert loaded == pickle.loads(data) and loaded[0] is loaded[4] and loaded[2] is loaded[3]


@pytest.mark.parametrize("protocol", [2, 4])
def test_shards_of_skimmed_records_hold_them_all(protocol, cli):
    records = [(n, WORDS[n % 40], f"text {n}", {"at": [n, 0.5]}) for n in range(40_000)]
    Path("a.pkl").write_bytes(pickle.dumps(records, protocol))
    assert cli("shard", "a.pkl", "--memory", "15MB").returncode == 0
    paths = sorted(Path("a.pkl.shards").glob("*.pt"))
    loaded = [item for path in paths for item in torch.load(path, weights_only=False)]
    assert len(paths) > 1 and loaded == records


def test_many_numbers_before_another_value_take_no_backtracking():
    data = pickle.dumps([[*range(200), "end"] for _ in range(1500)], 4)
    assert skimmed_share(data) > 0.3
