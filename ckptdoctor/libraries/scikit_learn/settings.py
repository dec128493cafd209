"""Whether it matters that a release ignores a setting, which that release itself can't say.

Source: the constructors of all estimators in 1.1.3, 1.5.1, 1.7.2 and 1.10.0, and the methods that
read each setting which only some of those have.
"""

PLACEHOLDERS = ("deprecated", "warn")  # the defaults of settings that are about to change
# Only fitting, or the naming of outputs, reads these. A rule of its own looks at `multi_class`.
_NOT_FOR_PREDICTION = frozenset({
    "C", "affinity", "alphas", "batch_size", "class_weight", "copy", "copy_X", "criterion", "dual",
    "eigen_tol", "feature_name_combiner", "force_alpha", "force_int_remainder_cols",
    "interaction_cst", "l1_ratio", "max_features", "max_iter", "max_n_threads",
    "max_no_improvement", "multi_class", "n_alphas", "n_init", "n_iter", "normalize", "penalty",
    "quantile_method", "refit", "scoring", "solver", "store_cv_results", "store_cv_values", "tol",
    "transform_input", "verbose_feature_names_out", "whiten_solver",
})  # fmt: skip
# With these values, a release does what those without the setting do.
_NEUTRAL_WORDS = {
    "chain_method": "predict",
    "handle_missing": "error",
    "loss": "squared_error",
    "priors": "uniform",
}
# Without these, a release computes something else.
DECISIVE = (("algorithm", "SAMME.R"),)


def is_neutral(owner: str, name: str, value: object) -> bool:
    if (owner, name) == ("OneHotEncoder", "sparse_output"):  # it was on before it had this name
        return value is True
    if value is None or value is False or value == "auto" or value in PLACEHOLDERS:
        return True  # it is off, or left to the library
    return name in _NOT_FOR_PREDICTION or _NEUTRAL_WORDS.get(name) == value
