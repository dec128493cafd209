import pickle
import random
import tracemalloc
from pathlib import Path

import pytest
import torch

import ckptdoctor
from ckptdoctor.operations.sharding import shard
from ckptdoctor.runtime import system_memory, wording
from ckptdoctor.runtime.costs import CostEstimate

RNG = random.Random(0)
VALUES = {
    "strings": lambda: [[f"w{RNG.random()}" for _ in range(9)] for _ in range(4000)],
    "dicts": lambda: [{"id": n, "text": f"text {n}", "score": RNG.random()} for n in range(15_000)],
    "numbers": lambda: [[RNG.randrange(30_000) for _ in range(200)] for _ in range(400)],
    "a mapping": lambda: {f"key {n}": (n, RNG.random()) for n in range(15_000)},
}


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def finding(limit, **call):
    report = ckptdoctor.inspect("a.pt", target="torch==2.13.0", memory=limit, **call)
    assert report.verdict is ckptdoctor.Verdict.LOADS
    (found,) = (f for f in report.findings if f.code in ("load-memory", "memory-short"))
    return found.code, int(dict(found.details)["peak"].split()[0].replace(",", ""))


@pytest.mark.parametrize("kind", VALUES)
def test_estimates_follow_what_is_allocated(kind):
    value = VALUES[kind]()
    scale = CostEstimate(quick=True)
    scale.add(value)
    assert scale.saving() == pytest.approx(peak_of(lambda: torch.save(value, "a.pt")), rel=0.3)
    loading = peak_of(lambda: torch.load("a.pt", weights_only=False))
    assert finding(10**9, weights_only=False)[1] == pytest.approx(loading, rel=0.25)


def test_inspect_warns_past_the_limit_and_counts_a_shared_storage_once():
    weight = torch.zeros(1_000_000)
    torch.save({"a": weight, "b": weight[:]}, "a.pt")
    assert finding(4_100_000) == ("load-memory", pytest.approx(4e6, rel=0.01))
    assert finding(3_900_000)[0] == "memory-short"


def test_a_record_that_cant_be_sampled_is_no_crash():
    data = pickle.dumps([(f"text {n}", n) for n in range(20_000)], 2)
    Path("a.pkl").write_bytes(
        data.replace(b"text 1", b"text\xff1").replace(b"text\xff1", b"text 1", 2200)
    )
    (file,) = ckptdoctor.inspect("a.pkl", target="python==3.11", memory=10**9).files
    assert {finding.code for finding in file.findings} & {"load-memory", "corrupt"}
    with pytest.raises(ckptdoctor.CkptDoctorError, match="is damaged"):
        shard("a.pkl", 10**9)


def test_a_small_file_gets_no_note_unasked():
    Path("a.pkl").write_bytes(pickle.dumps([1]))
    assert ckptdoctor.inspect("a.pkl", target="python==3.11").findings == ()


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2 * 10**9), ("1.5 MiB", 3 << 19), ("64k", 64_000), (7, 7)]
)
def test_sizes(text, size):
    assert wording.parse_size(text) == size


@pytest.mark.parametrize("text", ["", "GB", "-1GB", "0", "2 gallons", None])
def test_what_is_no_size(text):
    with pytest.raises(ValueError, match="no amount of memory"):
        wording.parse_size(text)


MACHINE = {"proc/meminfo": "MemTotal:  1000 kB\nMemAvailable:  800 kB\n"}


@pytest.mark.parametrize(
    ("files", "total", "free"),
    [
        ({}, 1_024_000, 819_200),
        (
            {
                "proc/self/cgroup": "0::/job/step\n",
                "sys/fs/cgroup/job/step/memory.max": "max\n",
                "sys/fs/cgroup/job/memory.max": "5000\n",
                "sys/fs/cgroup/job/memory.current": "3000\n",
                "sys/fs/cgroup/job/memory.stat": "anon 2000\ninactive_file 1000\n",
            },
            5000,
            3000,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/id\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "6000\n",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "1000\n",
            },
            6000,
            5000,
        ),
        (
            {
                "proc/self/limits": "Max address space         4096     unlimited    bytes\n",
                "proc/self/status": "VmSize:\t  3 kB\n",
            },
            1_024_000,
            1024,
        ),
    ],
    ids=["machine", "cgroup 2", "cgroup 1 in a container", "ulimit"],
)
def test_the_tightest_limit_counts(tmp_path, files, total, free):
    for name, text in (MACHINE | files).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert (system_memory.total_memory(tmp_path), system_memory.free_memory(tmp_path)) == (
        total,
        free,
    )
