"""The rules of scikit-learn's findings."""

from ckptdoctor.model.findings import Verdict
from ckptdoctor.rules.rule import Rule, Stage

_CURE = "Use the scikit-learn that saved the model, or fit it again."
TREE_LAYOUT = Rule(
    "tree-layout",
    Stage.VALUES,
    Verdict.FAILS,
    "the trees have the layout of another scikit-learn",
    "1.3 added a field to the nodes of decision trees, and so of forests and boosted models. "
    "Releases on either side refuse the other's.",
    _CURE,
    (
        r"node array from the pickle has an incompatible dtype",
        r"Did not recognise loaded array layout",
    ),
    suggests_pin=True,
)
TREE_VALUES = Rule(
    "tree-values",
    Stage.USE,
    Verdict.UNUSABLE,
    "the trees load, and give wrong probabilities",
    "Up to 1.3 a classifier's trees hold counts, which `predict_proba` turns into fractions. From "
    "1.4 on they hold fractions, which it returns as they are. Old trees then give numbers above "
    "1, and a forest can predict another class. Saving the model again doesn't change them.",
    _CURE,
    suggests_pin=True,
)
ESTIMATOR_ATTRIBUTE = Rule(
    "estimator-attribute",
    Stage.USE,
    Verdict.UNUSABLE,
    "an estimator lacks an attribute that this scikit-learn reads",
    "Loading restores the attributes that the saving release had. Without one that came or went "
    "since, `predict` or `transform` raises, or silently gives other results.",
    _CURE,
    (
        r"'\w*(Classifier|Regressor|Regression|Imputer|Scaler|Encoder|SV[CR]|Transformer|Vectorizer"
        r"|Pipeline|PCA|KMeans|SearchCV)' object has no attribute",
        r"'str' object has no attribute 'transform'",
    ),
    suggests_pin=True,
)
ESTIMATOR_SETTING = Rule(
    "estimator-setting",
    Stage.USE,
    Verdict.UNUSABLE,
    "this scikit-learn takes a setting of an estimator for something else",
    "A setting that is on its way out holds a placeholder, which an older release takes for a "
    'value: with `multi_class="deprecated"`, a logistic regression of two classes gives other '
    "probabilities before 1.5. A release also ignores the settings that it doesn't have. Unless "
    "such a one is known to be neutral, the verdict is `unknown`.",
    _CURE,
    suggests_pin=True,
)
COMPILED_STATE = Rule(
    "compiled-state",
    Stage.VALUES,
    Verdict.FAILS,
    "a compiled class is stored as another scikit-learn defined it",
    "Trees, neighbour indexes and loss functions are compiled. Their constructors' arguments and "
    "their fields change between releases, and a release reads only its own.",
    _CURE,
    (
        r"__cinit__\(\) takes exactly \d+ positional arguments",
        r"Buffer dtype mismatch, expected",
    ),
    suggests_pin=True,
)
SKLEARN_VERSION = Rule(
    "sklearn-version",
    Stage.USE,
    Verdict.LOADS,
    "another scikit-learn saved the model",
    "scikit-learn warns of any difference. What `predict` and `transform` need is rehearsed in an "
    "installed release, and was measured for common estimators in a declared one; other methods, "
    "and `repr`, may still raise. Where neither tells, the verdict is `unknown`.",
    _CURE,
    (r"InconsistentVersionWarning|Trying to unpickle estimator",),
    suggests_pin=True,
)
