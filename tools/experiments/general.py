"""Which of the names that pickles use exist in a library."""

import io
import pickle


def look_up(names, unpickler=pickle.Unpickler):
    """Each name is a module and an attribute, with a space between them."""
    rows = {}
    for name in names:
        try:
            unpickler(io.BytesIO()).find_class(*name.split())
            rows[name] = "found"
        except ImportError as error:
            rows[name] = f"no module {error.name}"
        except AttributeError:
            rows[name] = "no name"
    return rows


def measure(names):
    return {"names": look_up(names)}
