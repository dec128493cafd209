"""Whether a release of datasets reads a folder, and reads it right.

Sources: `load_from_disk` in arrow_dataset.py, features.py and splits.py of the releases on both
sides of each boundary. tools/accuracy.py confirms them on real installs.
"""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Release, spelled
from ckptdoctor.libraries.datasets import LIBRARY
from ckptdoctor.libraries.datasets.edits import DatasetFix, Edit
from ckptdoctor.libraries.datasets.features import Trait
from ckptdoctor.libraries.datasets.read import Dataset, DatasetsRecord
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.library_files import READER_UNKNOWN, no_release
from ckptdoctor.rules.conflicts import Conflict
from ckptdoctor.rules.rule import Rule, Stage, check_record, unrelated_error
from ckptdoctor.runtime import wording

FEATURE_TYPE = Rule(
    "feature-type",
    Stage.NAMES,
    Verdict.FAILS,
    "this datasets doesn't know a column's type",
    "The types are stored in `dataset_info.json` and again in each Arrow file. datasets 4 writes "
    "`List` where older releases wrote `Sequence`, and a cache is reused by whichever release "
    "finds it.",
    "`convert` respells lists in both places. Other types need the release that the finding names.",
    (
        r"Feature type '\w+' not found",
        r"must be called with a dataclass type or instance",
        r"KeyError: '(length|List)'",
        r"Type mismatch: between",
    ),
)
DATASET_LAYOUT = Rule(
    "dataset-layout",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this datasets can't read the folder's description",
    "Releases before 1.6 need keys in `state.json` that later ones don't write, and no release "
    "accepts a field of a split that it doesn't know.",
    "Use the release that the finding names, or `convert` where it offers that.",
    (r"unexpected keyword argument '(original_)?shard_lengths'", r"KeyError: '_(data|indices)'"),
)
DATASET_FORMAT = Rule(
    "dataset-format",
    Stage.USE,
    Verdict.UNUSABLE,
    "the saved format hides the columns",
    "`save_to_disk` keeps the format. After `train_test_split` in datasets 1.0.0 to 1.1.2 it "
    "can name no column, or absent ones. The data is whole, but every row comes back as `{}`, or "
    "the load fails.",
    "Run `convert`, which resets the format. Split with datasets 1.1.3 or newer.",
    (r"Columns \[.*\] not in the dataset",),
)
SELECTION_IGNORED = Rule(
    "selection-ignored",
    Stage.VALUES,
    Verdict.UNUSABLE,
    "this datasets ignores which rows were selected",
    "Early releases saved all rows, and beside them the indices or slices from `select`, "
    "`shuffle` or `train_test_split`. Later ones read only the rows, without an error: a shuffle "
    "is undone, and train and test hold the same rows.",
    "Run `convert`, which writes the selected rows in their order.",
)
MAP_INCOMPLETE = Rule(
    "map-incomplete",
    Stage.USE,
    Verdict.LOADS,
    "a parallel `map` has not written all its shards",
    "With `num_proc`, each process writes a shard. The same call reuses those that are there, "
    "and computes the rest.",
    "Nothing.",
    is_note=True,
    matters_in_a_cache=True,
)
ARROW_CUT = Rule(
    "arrow-cut",
    Stage.FILE,
    Verdict.FAILS,
    "an Arrow file of a dataset is cut short",
    "A copy, a full disk or a killed job left it so. A cut inside a message raises; one between "
    "two loses rows without an error. `inspect` and `cache` report both as `truncated`.",
    "`cache --fix` sets that one file aside, and leaves the rest of the cache.",
    (r"Expected to (be able to )?read \d+ (metadata bytes|bytes for message body)",),
)
SPLIT_BUG = unrelated_error(
    "datasets-split-bug",
    Verdict.UNUSABLE,
    (
        "this datasets breaks `train_test_split`",
        "datasets 1.0.0 to 1.1.2 take the names of the splits for columns once a format is set, "
        "as after `map(num_proc=...)` or `load_from_disk`. Rows come back as `{}`, or the split "
        "raises. It happens in memory, but a dataset that is saved in that state stays so.",
        "Use datasets 1.1.3 or newer, or call `reset_format()` before the split. `convert` "
        "repairs a dataset that was saved so.",
    ),
    r"(ValueError: )?Columns \['(train|test)', '(train|test)'\] not in the dataset\.?",
)
FILTER_BUG = unrelated_error(
    "datasets-filter-bug",
    Verdict.UNUSABLE,
    (
        "this datasets drops rows in `filter`",
        "datasets 2.6.0 loses rows, without an error, when it filters a table of several chunks, "
        "as after a parallel `map`.",
        "Use datasets 2.6.1 or newer, and filter again.",
    ),
)
PYARROW_TOO_NEW = unrelated_error(
    "pyarrow-too-new",
    Verdict.FAILS,
    (
        "this datasets can't be imported with this pyarrow",
        "datasets before 2.14.7 builds on `PyExtensionType`, which pyarrow 21 removed.",
        'Use datasets 2.14.7 or newer, or run `pip install "pyarrow<21"`.',
    ),
    r"module 'pyarrow' has no attribute 'PyExtensionType'",
)
SPLIT_BUG_RELEASES = Conflict(
    SPLIT_BUG,
    ("datasets",),
    lambda datasets: (1, 0, 0) <= datasets < (1, 1, 3),
    "rows come back as {}, or: Columns ['train', 'test'] not in the dataset",
    "github.com/huggingface/datasets/issues/620",
)
FILTER_BUG_RELEASES = Conflict(
    FILTER_BUG,
    ("datasets",),
    lambda datasets: datasets == (2, 6, 0),
    "filter returns too few rows",
    "github.com/huggingface/datasets/issues/5111",
)
PYARROW_TOO_NEW_RELEASES = Conflict(
    PYARROW_TOO_NEW,
    ("datasets", "pyarrow"),
    lambda datasets, pyarrow: datasets < (2, 14, 7) and pyarrow >= (21,),
    "AttributeError: module 'pyarrow' has no attribute 'PyExtensionType'",
    "github.com/huggingface/datasets/issues/7742",
)

OLDEST, NEWEST = (1, 0, 0), (5, 2)
_ADDED = intervals.library_table(LIBRARY, "from_source.txt").added
FEATURES_ADDED, SPLIT_FIELDS_ADDED = _ADDED("feature types"), _ADDED("split fields")
DTYPES_ADDED = _ADDED("dtypes")  # others are looked up in pyarrow by name
EARLY_STATE_UNTIL = (1, 6)  # before it, `state.json` is the object's own state, with its slices
INDICES_UNTIL = (1, 15)
DEFAULTS_OMITTED_FROM = (2, 6)
FORMAT_RESTORED_FROM = (2, 6)
# From 2.14.7 on, an array's type is no pickle. Reading it takes the features in the Arrow metadata.
PLAIN_ARRAYS_READ_FROM = (1, 18)
PYARROW_REFUSES_PICKLES_FROM = (14, 0, 1)  # its answer to CVE-2023-47248
# A format's type, and what it needs. Source: formatting/__init__.py.
FORMAT_LIBRARIES = {"torch": "torch", "tensorflow": "tensorflow", "jax": "jax", "polars": "polars"}
FORMAT_ALIASES = {"pt": "torch", "pytorch": "torch", "tf": "tensorflow", "pl": "polars"}
PLAIN_FORMATS = ("python", "arrow", "pa", "pyarrow", "numpy", "np", "pandas", "pd")


def _too_old(reader: Release, what: str, added: tuple[int, ...], **parts: object) -> Finding:
    advice = (f"use datasets>={spelled(added)}",)
    return FEATURE_TYPE.finding(f"{reader} doesn't know {what}", advice=advice, **parts)


def _features(dataset: Dataset, reader: Release) -> Iterator[Finding]:
    version, respell = reader.numbers, (DatasetFix(Edit.SPELL_LISTS),)
    for name in sorted(dataset.feature_types):
        if (added := FEATURES_ADDED.get(name)) is None:
            yield FEATURE_TYPE.finding(
                f"no release up to {spelled(NEWEST)} has the feature type {name}",
                effect=Verdict.UNKNOWN,
                notes=("it loads if the program registers that type first",),
            )
        elif version < added:
            can_respell = name == "List" and Trait.FIXED_LIST_OF_STRUCTS not in dataset.traits
            yield _too_old(
                reader,
                f"the feature type {name}",
                added,
                error_text=f"Feature type '{name}' not found" if version >= (3,) else None,
                fixes=respell if can_respell else (),
            )
    for dtype in sorted(dataset.dtypes):
        if version < (added := DTYPES_ADDED.get(dtype.replace("(", "[").partition("[")[0], OLDEST)):
            yield _too_old(reader, f"the dtype {dtype}", added)
    is_respelled = "List" in dataset.feature_types
    if (
        Trait.OMITS_LENGTH in dataset.traits
        and version < DEFAULTS_OMITTED_FROM
        and not is_respelled
    ):
        what = "a Sequence without its length"
        yield _too_old(reader, what, DEFAULTS_OMITTED_FROM, fixes=respell)
    if Trait.SEQUENCE_OF_LISTS in dataset.traits and version >= FEATURES_ADDED["List"]:
        yield FEATURE_TYPE.finding(
            f"{reader} takes a Sequence of a dict of Sequences for a list of dicts",
            advice=(f"use datasets<{spelled(FEATURES_ADDED['List'])}",),
            fixes=(DatasetFix(Edit.SPELL_STRUCTS),),
        )


def _array_types(case: Case, dataset: Dataset, reader: Release) -> Iterator[Finding]:
    pyarrow = case.environment.release_of("pyarrow")
    has_arrays = any(name.startswith("Array") for name in dataset.feature_types)
    if dataset.pickled_columns:
        is_refused = pyarrow and pyarrow.numbers >= PYARROW_REFUSES_PICKLES_FROM
        fate = f"{pyarrow} doesn't load" if is_refused else "is not checked"
        yield FEATURE_TYPE.finding(
            f"the type of {wording.some(dataset.pickled_columns)} is a pickle, which {fate}",
            effect=Verdict.FAILS if is_refused else Verdict.UNKNOWN,
            advice=("load it with the releases that wrote it, and export the rows from there",),
        )
    elif dataset.columns and has_arrays and reader.numbers < PLAIN_ARRAYS_READ_FROM:
        yield _too_old(reader, "how these arrays' type is stored", PLAIN_ARRAYS_READ_FROM)


def _layout(dataset: Dataset, reader: Release) -> Iterator[Finding]:
    early_keys = {"_data", "_indices", "_indices_data_files", "_inplace_history", "_indexes"}
    is_early = not dataset.state_keys or early_keys <= dataset.state_keys
    if reader.numbers < EARLY_STATE_UNTIL and not is_early:
        yield DATASET_LAYOUT.finding(
            f"{reader} can't read a folder that a later release saved",
            advice=(f"use datasets>={spelled(EARLY_STATE_UNTIL)}",),
        )
    is_compared = reader.numbers >= EARLY_STATE_UNTIL or not dataset.state_keys
    if dataset.misdescribed and is_compared:
        columns = wording.some(dataset.misdescribed)
        yield DATASET_LAYOUT.finding(f"dataset_info.json and the data disagree about {columns}")
    for field in sorted(dataset.split_fields):
        added = SPLIT_FIELDS_ADDED.get(field)
        if added is None and reader.numbers[:2] > NEWEST:
            yield READER_UNKNOWN.finding(f"whether {reader} has a split's {field} is not known")
        elif added is None or reader.numbers < added:
            is_unused = field == "original_shard_lengths"
            yield DATASET_LAYOUT.finding(
                f"{reader} doesn't know a split's {field}",
                error_text=f"got an unexpected keyword argument '{field}'",
                advice=(f"use datasets>={spelled(added)}",) if added else (),
                fixes=(DatasetFix(Edit.DROP_INPUT_SHARDS),) if is_unused else (),
            )


def _format(case: Case, dataset: Dataset, reader: Release) -> Iterator[Finding]:
    is_checked = reader.numbers >= FORMAT_RESTORED_FROM
    if not is_checked and reader.numbers >= EARLY_STATE_UNTIL:
        return
    named, fixes = dataset.format_columns, (DatasetFix(Edit.RESET_FORMAT, dataset.member),)
    if named is not None and dataset.columns:
        absent = [name for name in named if name not in dataset.columns]
        if absent and is_checked:
            yield DATASET_FORMAT.finding(
                f"the saved format names columns that the data lacks: {wording.some(absent)}",
                effect=Verdict.FAILS,
                error_text=f"Columns {absent} not in the dataset",
                fixes=fixes,
            )
        elif len(absent) == len(named) and not dataset.outputs_all_columns:
            yield DATASET_FORMAT.finding(
                "the saved format names none of the columns, so every row comes back as {}",
                details=(("columns", wording.some(dataset.columns)),),
                fixes=fixes,
            )
    kind = "python" if dataset.format_type is None else dataset.format_type
    environment, needed = case.environment, FORMAT_LIBRARIES.get(FORMAT_ALIASES.get(kind, kind))
    if not needed and kind not in PLAIN_FORMATS:
        yield READER_UNKNOWN.finding(f"whether {reader} has the saved format {kind!r} is not known")
    has_it = environment.torch if needed == "torch" else None
    if needed and not has_it and not any(n.startswith(needed) for n in environment.libraries()):
        effect = Verdict.FAILS if is_checked else Verdict.UNUSABLE
        yield DATASET_FORMAT.finding(
            f"the saved format needs {needed}, which the environment doesn't list",
            effect=effect if environment.installation else Verdict.UNKNOWN,
            advice=(f"install {needed}",),
        )


def _selection(dataset: Dataset, reader: Release) -> Iterator[Finding]:
    if (selection := dataset.selection) is None:
        return
    until = EARLY_STATE_UNTIL if selection.by_slices else INDICES_UNTIL
    if reader.numbers >= until:
        stored, selected = (wording.count(rows, "row") for rows in selection[:2])
        how = "indices" if selection.by_indices else "slices"
        yield SELECTION_IGNORED.finding(
            f"{reader} ignores the saved {how}, and gives all the stored rows in their old order",
            details=(("selected", selected), ("stored", stored)),
            advice=(f"use datasets<{spelled(until)}",),
            fixes=(DatasetFix(Edit.APPLY_SELECTION, dataset.member),),
        )


@check_record(DatasetsRecord)
def datasets(case: Case, record: DatasetsRecord) -> Iterator[Finding]:
    reader = case.environment.release_of("datasets")
    if reader is None:
        yield no_release(case, "datasets")
    elif reader.numbers < OLDEST or reader.numbers[0] > NEWEST[0]:
        yield READER_UNKNOWN.finding(f"nothing is known about {reader}")
    for dataset in record.datasets:
        member = dataset.member or None
        if dataset.missing_shards:
            message = (
                f"shards of a parallel map are missing: {wording.some(dataset.missing_shards)}"
            )
            yield MAP_INCOMPLETE.finding(message, member=member)
        if reader and reader.numbers >= OLDEST:
            yield from _features(dataset, reader)
            yield from _array_types(case, dataset, reader)
            yield from _layout(dataset, reader)
            for finding in (*_selection(dataset, reader), *_format(case, dataset, reader)):
                yield replace(finding, member=member)
