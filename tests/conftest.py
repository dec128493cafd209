import os

import pytest


@pytest.fixture(scope="session")
def old_python():
    """Python 3.6 with torch 1.4.0."""
    path = os.environ.get("CKPTDOCTOR_OLD_PYTHON")
    if not path:
        pytest.skip("set CKPTDOCTOR_OLD_PYTHON to a Python 3.6 that has torch 1.4.0")
    return path
