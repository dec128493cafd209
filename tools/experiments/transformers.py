"""The model types that transformers has."""

from ckptdoctor.libraries.transformers.registered_names import model_types


def read_source(path):
    found = model_types(path)
    return found and {"model types": dict.fromkeys(found, "found")}
