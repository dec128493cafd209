"""Builds the real environments of environments.tsv, with micromamba and pip.

They lie under $CKPTDOCTOR_ENVIRONMENTS, or else build/environments. One with torch takes 1 GB or
more, so a missing one is built when its turn comes, and removed after it.
"""

import fnmatch
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

TABLE = Path(__file__).resolve().with_name("environments.tsv")
FOLDER = Path(os.environ.get("CKPTDOCTOR_ENVIRONMENTS") or TABLE.parents[1] / "build/environments")


class Recipe(NamedTuple):
    name: str
    corpora: list[str]
    python: str
    conda_packages: list[str]
    pip_packages: list[str]


def recipes():
    for line in TABLE.read_text("utf-8").splitlines():
        if not line.startswith("#"):
            name, corpora, python, conda, pip = line.split("\t")
            yield Recipe(name, _words(corpora), python, _words(conda), _words(pip))


def _words(field):
    return [] if field == "-" else field.split()


def names_for(corpus):
    return [recipe.name for recipe in recipes() if corpus in recipe.corpora]


def build(recipe, folder):
    """Leaves nothing behind if it fails or is interrupted."""
    print(f"building {recipe.name}", file=sys.stderr, flush=True)
    create = ["micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge"]
    create += [f"python={recipe.python}", "pip", *recipe.conda_packages]
    install = [folder / "bin" / "python", "-m", "pip", "install", "-q", "--no-cache-dir"]
    install += ["--prefer-binary", *recipe.pip_packages]
    try:
        with tempfile.TemporaryDirectory() as downloads:
            variables = os.environ | {"CONDA_PKGS_DIRS": downloads}
            subprocess.run(create, env=variables, stdout=sys.stderr, check=True)
        if recipe.pip_packages:
            subprocess.run(install, stdout=sys.stderr, check=True)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


class Interpreters:
    """Yields the path of each interpreter in turn, and can do so more than once.

    Each is given by its path, or by a name or a pattern for the table's names. Only an environment
    that was built here is ever removed.
    """

    def __init__(self, given, keep=False):
        self.keep, self.chosen, self.unbuilt = keep, [], []
        for word in given:
            if os.path.isfile(word):
                self.chosen.append(os.path.abspath(word))
                continue
            matches = [recipe for recipe in recipes() if fnmatch.fnmatchcase(recipe.name, word)]
            if not matches:
                sys.exit(f"{word} is no interpreter, and no environment in {TABLE.name}")
            self.chosen += matches

    def __iter__(self):
        for choice in self.chosen:
            if isinstance(choice, Recipe):
                yield from self._provide(choice)
            else:
                yield choice

    def _provide(self, recipe):
        folder = FOLDER.absolute() / recipe.name
        is_new = not folder.exists()
        if is_new:
            try:
                build(recipe, folder)
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"can't build {recipe.name}: {error}", file=sys.stderr)
                self.unbuilt.append(recipe.name)
                return
        try:
            yield str(folder / "bin" / "python")
        finally:
            if is_new and not self.keep:
                shutil.rmtree(folder)


def last_line(python, *arguments, **options):
    """Runs an interpreter. Its answer is the last line, as libraries print what they like."""
    command = [python, "-B", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{python} ended with {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout.splitlines()[-1]
