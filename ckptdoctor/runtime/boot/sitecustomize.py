"""What `ckptdoctor run` puts on PYTHONPATH: starts the guard, then any other `sitecustomize`.

Every Python that the command starts reads this file, so even Python 2 can parse it.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _attach():
    # type: () -> None
    if sys.hexversion < 0x03060000:
        raise RuntimeError("the guard needs Python 3.6 or newer")
    # The package's parent may be another Python's site-packages, which must stay off the path.
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("ckptdoctor", [os.path.normpath(os.path.join(_HERE, "../../.."))])
    if spec is None or spec.loader is None:
        raise RuntimeError("its package is gone")
    if "ckptdoctor" not in sys.modules:
        package = sys.modules["ckptdoctor"] = type(sys)("ckptdoctor")
        vars(package).update(
            __spec__=spec,
            __loader__=spec.loader,
            __file__=spec.origin,
            __path__=spec.submodule_search_locations,
            __package__=spec.name,
        )
        spec.loader.exec_module(package)
    __import__("ckptdoctor.auto")
    sys.modules["ckptdoctor.runtime"].active_guards[-1].is_from_run = True


def _chain():
    # type: () -> None
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    try:
        os.unlink(os.environ.pop("CKPTDOCTOR_UNSEEN"))  # tells `run` that it needn't complain
    except (KeyError, OSError):
        pass
    try:
        _attach()
    except Exception as problem:
        sys.stderr.write("ckptdoctor: could not attach to %s: %s\n" % (sys.executable, problem))
    _chain()
