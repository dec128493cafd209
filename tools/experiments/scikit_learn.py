"""The names that scikit-learn has and, by class, the attributes that an estimator needs."""

import io
import pickle

import values

from experiments.general import look_up


def parts_of(estimator):
    """One of each class of estimator inside it, itself included."""
    by_class = {}

    class Recorder(pickle.Pickler):
        def persistent_id(self, part):
            if type(part).__module__.startswith("sklearn") and hasattr(part, "get_params"):
                by_class[type(part)] = part

    Recorder(io.BytesIO()).dump(estimator)
    return by_class.values()


def needed_attributes(estimator, part):
    """The attributes of a part without which the estimator raises or gives other results."""
    rows, expected = {".": "measured"}, values.use(estimator)
    for name, kept in list(vars(part).items()):
        del vars(part)[name]
        try:
            if values.use(pickle.loads(pickle.dumps(estimator))) != expected:
                rows[name] = "changes results"
        except Exception:
            rows[name] = "needed"
        vars(part)[name] = kept
    return rows


def measure(names):
    sections = {"names": look_up(names)}
    for estimator in values.estimators().values():
        for part in parts_of(estimator):
            sections.setdefault(type(part).__name__, {}).update(needed_attributes(estimator, part))
    return sections
