"""Takes the measurements of one package, and writes them as JSON."""

import importlib
import json
import platform
import warnings

MYPY = False
if MYPY:
    from typing import Dict

    from . import Table


def tables(package):
    # type: (str) -> Dict[str, Table]
    from . import names

    if package == "python":
        return {"names": names.measure_standard_library()}
    if package == "numpy":
        from . import numpy_loading

        return {"loading": numpy_loading.measure(), "names": names.measure_package("numpy")}

    from . import torch_loading, torch_modules, torch_script

    # Names come last: importing every submodule adds operators and allowed globals.
    loading = torch_loading.measure()
    loading["script"] = torch_script.language()
    measured = {"loading": loading, "operators": torch_script.operators()}
    measured["modules"] = torch_modules.measure()
    measured["names"] = names.measure_package("torch")
    for name in torch_loading.allowed_names():
        loading["weights_only names"].setdefault(name, "after an import")
    return measured


def main(package, output):
    # type: (str, str) -> None
    warnings.simplefilter("ignore")
    if package == "python":
        version = platform.python_version()
    else:
        version = str(importlib.import_module(package).__version__)
    with open(output, "w") as stream:
        json.dump({"version": version, "tables": tables(package)}, stream)
