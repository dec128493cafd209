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
