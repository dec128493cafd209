"""joblib's files, and pickles of scikit-learn, pandas, dill and cloudpickle."""

import pickle
import zlib

import corpus
import inside
import pytest

import ckptdoctor

TARGET = "torch==2.13.0,python==3.11,numpy==2.4.6,os=linux,device=cpu"
OLD, MIDDLE, NEW = "sklearn1.2.2", "sklearn1.3.2", "torch2.13"
JOBLIB = ("arrays", "objects", "scalar", "matrix", "gzip", "bz2", "xz", "lzma")


def codes(report):
    return [finding.code for finding in report.findings if finding.effect != "loads"]


def expected(path):
    return corpus.outcomes(path.parent.parent, path.parent.name)["saved"][path.name]


@pytest.mark.parametrize("writer", ["py3.6", OLD, MIDDLE, NEW])
def test_a_joblib_file_becomes_a_plain_pickle_of_equal_values(writer, saved_by, tmp_path):
    paths = [saved_by(writer, f"joblib-{name}.joblib") for name in JOBLIB]
    outcomes = ckptdoctor.convert(paths, out_dir=tmp_path, target=TARGET, loader="pickle.load")
    assert [outcome.status for outcome in outcomes] == ["converted"] * len(paths)
    for path in paths:
        assert inside.digest(pickle.loads((tmp_path / path.name).read_bytes())) == expected(path)


def test_a_joblib_file_for_an_old_python_numpy_and_joblib(saved_by, judged, tmp_path):
    path = saved_by(NEW, "joblib-objects.joblib")
    old = {"python": "3.6", "numpy": "1.19.5", "joblib": "0.14.1", "torch": "1.4.0"}
    assert codes(judged(path, **old)) == ["joblib-padding", "pickle-protocol", "name-missing"]
    (outcome,) = ckptdoctor.convert(path, tmp_path / "a.joblib", target=corpus.target_of(old))
    assert (outcome.status, outcome.report.facts.pickle.protocol) == ("converted", 4)
    assert inside.digest(pickle.loads((tmp_path / "a.joblib").read_bytes())) == expected(path)


def test_arrays_alone_name_nothing_of_numpy_2(saved_by, judged):
    assert codes(judged(saved_by(NEW, "joblib-arrays.joblib"), numpy="1.19.5", joblib="1.2")) == []


def test_padding_with_joblib_left_open_is_unknown(saved_by, judged):
    assert codes(judged(saved_by(NEW, "joblib-arrays.joblib"))) == ["release-unknown"]
    assert codes(judged(saved_by(OLD, "joblib-arrays.joblib"))) == []


@pytest.mark.parametrize("name", ["objects", "gzip", "lzma", "list"])
def test_every_cut_of_a_joblib_file_fails(name, saved_by, judged, tmp_path):
    data, path = saved_by(MIDDLE, f"joblib-{name}.joblib").read_bytes(), tmp_path / "a.joblib"
    for size in range(0, len(data), 7):
        path.write_bytes(data[:size])
        assert judged(path, "joblib.load", joblib="1.3.2").verdict == "fails"


def test_a_file_from_the_joblib_inside_scikit_learn(saved_by, tmp_path):
    original = saved_by("py3.6", "joblib-arrays.joblib")
    renamed = original.read_bytes().replace(b"cjoblib.", b"csklearn.externals.joblib.")
    (path := tmp_path / "a.pkl").write_bytes(renamed)
    target = f"{TARGET},scikit-learn==1.3.2,joblib==1.3.2"
    (outcome,) = ckptdoctor.convert(path, in_place=True, target=target)
    assert outcome.status == "converted"
    assert inside.digest(pickle.loads(path.read_bytes())) == expected(original)


def test_text_that_starts_like_zlib_is_still_text(judged, tmp_path):
    (path := tmp_path / "a.pkl").write_bytes(b"x^2 + y^2\n")
    assert codes(judged(path)) == ["not-a-checkpoint"]


def test_zlib_that_unpacks_without_end_is_refused(judged, tmp_path):
    (path := tmp_path / "a.joblib").write_bytes(zlib.compress(bytes(65 << 20), 1)[:-1])
    assert "limit-exceeded" in codes(judged(path))


@pytest.mark.parametrize(
    ("writer", "name", "reader", "found"),
    [
        ("py3.6", "LogisticRegression", "1.2.2", ["name-missing"]),
        (OLD, "RandomForestClassifier", "1.3.2", ["tree-layout"]),
        (MIDDLE, "RandomForestClassifier", "1.2.2", ["tree-layout"]),
        (MIDDLE, "RandomForestClassifier", "1.9.1", ["tree-values"]),
        (MIDDLE, "RandomForestRegressor", "1.9.1", []),
        (NEW, "RandomForestClassifier", "1.9.1", []),
        (MIDDLE, "SimpleImputer", "1.9.1", ["estimator-attribute"]),
        (MIDDLE, "LogisticRegression", "1.9.1", []),
        (MIDDLE, "LogisticRegression", "7.0", ["name-unknown", "release-unknown"]),
    ],
)
def test_the_cause_in_scikit_learn(writer, name, reader, found, saved_by, judged):
    report = judged(saved_by(writer, f"sklearn-{name}.pkl"), sklearn=reader)
    assert sorted(set(codes(report))) == found


def test_counts_are_found_in_a_model_that_a_new_release_saved_again(saved_by, judged, tmp_path):
    data = saved_by(MIDDLE, "sklearn-DecisionTreeClassifier.pkl").read_bytes()
    (path := tmp_path / "a.pkl").write_bytes(data.replace(b"1.3.2", b"1.9.1"))
    assert codes(judged(path, sklearn="1.9.1")) == ["tree-values"]


def test_another_release_is_a_warning(saved_by, judged):
    report = judged(saved_by(OLD, "sklearn-Ridge.pkl"), sklearn="1.3.2")
    assert (report.verdict, report.findings[0].code) == ("loads", "sklearn-version")


@pytest.mark.parametrize(
    ("writer", "name", "loader"),
    [
        (NEW, "joblib-arrays.joblib", "joblib.load"),
        (NEW, "joblib-list.joblib", "joblib.load"),
        (NEW, "pandas-numbers.pkl", "pickle.load"),
        (NEW, "pandas-packed.pkl.gz", "pandas.read_pickle"),
        (NEW, "dill-main.pkl", "dill.load"),
        (NEW, "torch-program.pt2", "torch.export.load"),
    ],
)
def test_the_default_loader(writer, name, loader, saved_by, judged):
    assert judged(saved_by(writer, name)).loader == loader


def test_a_frame_is_not_converted_into_a_name_that_pandas_would_unpack(saved_by, tmp_path):
    path = saved_by(NEW, "pandas-packed.pkl.gz")
    target = "torch==2.13.0,python==3.11,numpy==1.25.2,pandas==2.1.4"
    (outcome,) = ckptdoctor.convert(path, tmp_path / "a.pkl.gz", target=target)
    assert "without .gz" in outcome.reason
    assert ckptdoctor.convert(path, tmp_path / "a.pkl", target=target)[0].status == "converted"


def test_a_removed_index_points_to_read_pickle(saved_by, judged):
    path = saved_by(OLD, "pandas-numbers.pkl")
    found = [finding.code for finding in judged(path, pandas="2.1.4").findings]
    assert (found[0], "read-pickle" in found) == ("name-missing", True)
    assert judged(path, "pandas.read_pickle", pandas="2.1.4").verdict == "loads"


def test_a_function_names_its_python(saved_by, judged):
    finding = judged(saved_by(MIDDLE, "cloudpickle-loop.pkl"), cloudpickle="3.1.3").findings[0]
    assert (finding.code, finding.advice) == ("foreign-bytecode", ("use Python 3.10",))


def test_a_module_that_a_function_uses_must_be_there(saved_by, judged, tmp_path):
    data = saved_by(NEW, "dill-loop.pkl").read_bytes()
    assert codes(judged(saved_by(NEW, "dill-loop.pkl"), dill="0.4.1")) == []
    (path := tmp_path / "a.pkl").write_bytes(data.replace(b"math", b"mine"))
    assert codes(judged(path, dill="0.4.1")) == ["name-unknown"]
