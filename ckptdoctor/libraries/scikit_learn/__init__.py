"""scikit-learn, whose estimators are pickled whole."""

from ckptdoctor.formats.library_values import ValueReader
from ckptdoctor.model.plugins import Library

LIBRARY = Library("scikit-learn", __name__, imports=("sklearn",))
VALUES = ValueReader(LIBRARY, LIBRARY.lazy("read.describe"))
