import pytest

OLD, MIDDLE, NEW = "sklearn1.2.2", "sklearn1.3.2", "torch2.13"


def codes(report):
    return [finding.code for finding in report.findings if finding.effect != "loads"]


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
