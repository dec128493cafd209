"""scikit-learn, whose estimators are pickled whole."""

from ckptdoctor.model.plugins import Library

LIBRARY = Library("scikit-learn", __name__, imports=("sklearn",))
