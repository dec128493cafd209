import functools
import json
import pickle

import pytest
from numpy import arange

from ckptdoctor.formats import detect
from ckptdoctor.libraries.scikit_learn import outlines
from ckptdoctor.libraries.scikit_learn.outlines import Outline
from ckptdoctor.model.source import Memory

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


def outlines_in(data):
    shapes = detect.read(Memory(data)).facts.pickle.shapes_of(Outline)
    return [json.loads(outline.text) if outline.text else None for outline, _ in shapes]


def estimator(path, **attributes):
    """The pickle of an estimator, without scikit-learn."""
    module, _, name = f"sklearn.{path}".rpartition(".")
    state = pickle.dumps({"_sklearn_version": "1.4.0", **attributes}, 3)[2:-1]
    return b"\x80\x03c%s\n%s\n)\x81%sb." % (module.encode(), name.encode(), state)


def test_an_outline_has_no_path_expression_or_large_count():
    settings = {"memory": "../x", "pre_dispatch": "f(1)", "size": 10**9, "span": (50, 90)}
    [outline] = outlines_in(estimator("svm.SVC", kernel="rbf", **settings))
    held = outline["attributes"]
    assert (held["kernel"]["value"], held["size"]["value"]) == ("rbf", 3)
    assert held["memory"] == held["pre_dispatch"] == {"kind": "other"}
    assert [item["value"] for item in held["span"]["items"]] == [3, 4]


def test_the_trees_of_a_forest_lie_in_its_outline(saved_by):
    [forest] = outlines_in(saved_by(MIDDLE, "sklearn-RandomForestClassifier.pkl").read_bytes())
    tree = forest["attributes"]["estimators_"]["items"][0]["attributes"]["tree_"]
    assert len(tree["arguments"]) == 3
    assert "missing_go_to_left" in tree["attributes"]["nodes"]["record"]["names"]


def test_a_circle_is_outlined_and_an_explosion_is_not(monkeypatch):
    monkeypatch.setattr(outlines, "MOST_VALUES", 1000)
    circle, doubled = [], []
    circle.append(circle)
    for _ in range(30):
        doubled = [doubled, doubled]
    assert outlines_in(estimator("svm.SVC", held=circle)) != [None]
    assert outlines_in(estimator("svm.SVC", held=doubled)) == [None]


@pytest.mark.parametrize(
    ("classes", "settings", "reader", "is_found"),
    [
        (3, {"multi_class": "ovr"}, "1.9.1", True),
        (3, {"multi_class": "auto", "solver": "liblinear"}, "1.9.1", True),
        (2, {"multi_class": "multinomial"}, "1.9.1", True),
        (2, {"multi_class": "ovr"}, "1.9.1", False),
        (3, {"multi_class": "multinomial"}, "1.9.1", False),
        (3, {"multi_class": "ovr"}, "1.7.2", False),
    ],
)
def test_a_scheme_that_went_with_multi_class(classes, settings, reader, is_found, judged, tmp_path):
    name = "linear_model._logistic.LogisticRegression"
    (path := tmp_path / "a.pkl").write_bytes(estimator(name, classes_=arange(classes), **settings))
    assert ("estimator-setting" in codes(judged(path, sklearn=reader))) == is_found


MODELS = """
    import glob, json, joblib, numpy
    from sklearn import compose, ensemble, linear_model, neighbors, pipeline, preprocessing, svm
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.model_selection import GridSearchCV

    table = numpy.sin(numpy.arange(240) * 0.37).reshape(60, 4)
    labels = table[:, 0] + table[:, 3] > 0
    texts = ["red cat", "red dog", "blue bird"] * 20
    scale = preprocessing.StandardScaler
    models = {
        "logistic": linear_model.LogisticRegression(),
        "ridge": linear_model.RidgeClassifier(),
        "forest": ensemble.RandomForestRegressor(2),
        "boosting": ensemble.GradientBoostingClassifier(n_estimators=2),
        "adaboost": ensemble.AdaBoostClassifier(n_estimators=2),
        "neighbors": neighbors.KNeighborsClassifier(),
        "imputer": pipeline.make_pipeline(SimpleImputer(), linear_model.Ridge()),
        "search": GridSearchCV(pipeline.make_pipeline(scale(), svm.SVR()), {"svr__C": [1]}, cv=2),
        "columns": compose.ColumnTransformer([("a", scale(), [0])], remainder="passthrough"),
        "tfidf": TfidfVectorizer(),
    }

    def use(name, model):
        method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(model, m))
        result = getattr(model, method)(texts if name == "tfidf" else table)
        return (result.toarray() if name == "tfidf" else result).astype(float)
"""
SAVE = """
    for name, model in models.items():
        model.fit(texts if name == "tfidf" else table, labels)
        joblib.dump((model, use(name, model).tolist()), name + ".joblib")
"""
LOAD = """
    def outcome(name):
        try:
            model, expected = joblib.load(name + ".joblib")
        except Exception:
            return "fails"
        try:
            return "loads" if numpy.allclose(use(name, model), expected) else "unusable"
        except Exception:
            return "unusable"

    print(json.dumps({name: outcome(name) for name in models}))
"""


@pytest.fixture(scope="module")
def saved(old_stack, new_stack, tmp_path_factory):
    folders = {"old": tmp_path_factory.mktemp("old"), "new": tmp_path_factory.mktemp("new")}
    old_stack.run(MODELS + SAVE, cwd=folders["old"])
    new_stack.run(MODELS + SAVE, cwd=folders["new"])
    return folders


@pytest.mark.parametrize("writer", ["old", "new"])
def test_verdicts_agree_with_real_loads_across_releases(writer, saved, old_stack, new_stack):
    reader = new_stack if writer == "old" else old_stack
    real = reader.run(MODELS + LOAD, cwd=saved[writer])
    said = {name: reader.inspect(saved[writer] / f"{name}.joblib").verdict for name in real}
    assert said == real
    assert set(real.values()) == {"loads", "unusable", "fails"}


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("forest", "compiled-state", "__cinit__() takes exactly 4 positional arguments"),
        ("boosting", "name-missing", "No module named '_loss'"),
        ("imputer", "estimator-attribute", "SimpleImputer has no _fill_dtype"),
        ("adaboost", "estimator-setting", "SAMME.R"),
    ],
)
def test_a_rehearsal_names_the_cause(name, code, words, saved, new_stack):
    path = saved["old"] / f"{name}.joblib"
    findings = new_stack.inspect(path).findings
    assert any(
        each.code == code and words in f"{each.message} {each.error_text}" for each in findings
    )


def changed(stack, folder, tmp_path, name, **attributes):
    """The report on a model of the stack's own, as if another release had saved it so."""
    data = (folder / f"{name}.joblib").read_bytes().replace(b"1.5.1", b"1.6.1")
    for old, new in attributes.items():
        assert old.encode() in data and len(old) == len(new)
        data = data.replace(old.encode(), new.encode())
    (path := tmp_path / "changed.joblib").write_bytes(data)
    return stack.inspect(path)


def test_only_a_difference_that_prediction_meets_counts(saved, old_stack, tmp_path):
    report = functools.partial(changed, old_stack, saved["old"], tmp_path)
    assert report("logistic", n_iter_="n_step_").verdict == "loads"
    assert codes(report("logistic", coef_="beta_")) == ["estimator-attribute"]
    assert codes(report("forest", missing_go_to_left="missing_go_to_west")) == ["tree-layout"]


def test_an_unknown_setting_is_named(saved, old_stack, tmp_path):
    report = changed(old_stack, saved["old"], tmp_path, "logistic", fit_intercept="fit_new_thing")
    assert report.verdict == "unknown"
    assert "LogisticRegression.fit_new_thing" in report.findings[0].message


def test_a_placeholder_that_is_taken_for_a_value(saved, old_stack, tmp_path):
    """As 1.4 does with "deprecated", 1.5 takes any word that it doesn't know for multinomial."""
    data = (saved["old"] / "logistic.joblib").read_bytes().replace(b"1.5.1", b"1.6.1")
    (path := tmp_path / "a.joblib").write_bytes(data.replace(b"deprecated", b"all_in_one"))
    report = old_stack.inspect(path)
    assert codes(report) == ["estimator-setting"]
    assert "multi_class='all_in_one'" in report.findings[0].message


@pytest.mark.parametrize(
    "data",
    [
        estimator("svm._classes.SVC", kernel="rbf"),
        estimator("compose._column_transformer.ColumnTransformer", transformers=7, fitted_=1),
        estimator("utils.validation.check_array", fitted_=1),
        estimator("model_selection._split.KFold", fitted_=1),
    ],
    ids=["unfitted", "nonsense", "function", "no estimator"],
)
def test_what_has_no_twin_is_unknown(data, old_stack, tmp_path):
    (path := tmp_path / "a.pkl").write_bytes(data)
    assert codes(old_stack.inspect(path)) == ["not-checked"]
