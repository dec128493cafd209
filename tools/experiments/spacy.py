"""The functions that spaCy, thinc and spacy-legacy register.

An installed spaCy also has those of its plug-ins, so record one that has none.
"""

from ckptdoctor.knowledge.versions import numbers
from ckptdoctor.libraries.spacy.registered_names import spacy_functions

# By minor release of spaCy, the thinc that goes with it. Any other gets the newest.
THINC = {
    (3, 2): "thinc==8.0.17",
    (3, 3): "thinc==8.0.17",
    (3, 4): "thinc==8.1.12",
    (3, 5): "thinc==8.1.12",
    (3, 6): "thinc==8.1.12",
    (3, 7): "thinc==8.2.5",
    (3, 8): "thinc==10.0.0",
}


def companions(version):
    return [THINC.get(numbers(version)[:2], "thinc"), "spacy-legacy==3.0.12"]


def read_source(path):
    found = spacy_functions(path)
    return found and {"functions": dict.fromkeys(found, "found")}
