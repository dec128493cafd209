import pytest
from kit import ROOT

from ckptdoctor.knowledge import intervals

MEASURED = {
    "1.0.1": {"s": {"old": "a", "kept": "a"}},
    "1.2.0": {"s": {"kept": "a"}},
    "1.2.5": {"s": {"kept": "b", "new": "a"}},
}
TABLES = sorted((ROOT / "ckptdoctor").rglob("*.txt"))


@pytest.mark.parametrize(
    ("version", "heading", "kept", "has_old"),
    [
        ((0, 9), "releases", None, None),
        ((1, 0, 0), "releases", "a", True),
        ((1, 1), "releases", "a", None),
        ((1, 2, 3), "releases", "a", False),
        ((1, 2, 3), "patches", None, False),
        ((1, 2), "releases", "b", False),
        ((1, 2, 9), "releases", "b", False),
        ((1, 2, 9), "patches", None, None),
        ((1, 3), "releases", None, None),
    ],
)
def test_only_what_the_neighbours_agree_on_is_known(version, heading, kept, has_old):
    table = intervals.Table(intervals.render(MEASURED, heading))
    assert table.value_at(version, "s", "kept") == kept
    assert table.has_at(version, "s", "old") is has_old


def test_the_first_release_with_each_key():
    table = intervals.Table(intervals.render(MEASURED))
    assert table.added("s") == {"kept": (1, 0, 1), "new": (1, 2, 5), "old": (1, 0, 1)}


@pytest.mark.parametrize("path", TABLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_table_is_in_the_one_format(path):
    text = path.read_text("utf-8")
    table = intervals.Table(text)
    rows = [line for line in text.splitlines() if not line.startswith("# ")]
    assert intervals.render(table.by_release(), table.heading).splitlines() == rows
