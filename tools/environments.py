"""Builds the real environments of environments.tsv, with micromamba and pip.

They lie under $CKPTDOCTOR_ENVIRONMENTS, or else build/environments. One with torch takes 1 GB or
more, so a missing one is built when its turn comes, and removed after it.

    python tools/environments.py NAME...     builds and keeps them, and prints each interpreter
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
NOT_FROM_PIP = ("python", "torch", "torchvision")  # a stack lists them, but conda-forge builds them


class Recipe(NamedTuple):
    name: str
    corpora: list[str]
    python: str
    conda_packages: list[str]
    pip_packages: list[str]
    pins_file: Path | None  # a stack of libraries has this instead of `pip_packages`

    def pins(self):
        """By name, the version of each package of a stack."""
        return dict(line.split("==") for line in self.pins_file.read_text("utf-8").splitlines())

    def pip_pins(self):
        return {name: version for name, version in self.pins().items() if name not in NOT_FROM_PIP}


def recipes():
    for line in TABLE.read_text("utf-8").splitlines():
        if not line.startswith("#"):
            name, corpora, python, conda, pip = line.split("\t")
            pins_file = TABLE.parent / pip if pip.startswith("stacks/") else None
            pip_packages = [] if pins_file else _words(pip)
            yield Recipe(name, _words(corpora), python, _words(conda), pip_packages, pins_file)


def _words(field):
    return [] if field == "-" else field.split()


def names_for(corpus):
    return [recipe.name for recipe in recipes() if corpus in recipe.corpora]


def _create(recipe, folder):
    command = ["micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge"]
    command += [f"python={recipe.python}", "pip", *recipe.conda_packages]
    with tempfile.TemporaryDirectory() as downloads:
        variables = os.environ | {"CONDA_PKGS_DIRS": downloads}
        subprocess.run(command, env=variables, stdout=sys.stderr, check=True)


def _install(folder, *arguments):
    """pip also writes the bytecode, without which each import of transformers compiles it anew."""
    command = [folder / "bin" / "python", "-m", "pip", "install", "-q", "--no-cache-dir"]
    subprocess.run([*command, "--compile", *arguments], stdout=sys.stderr, check=True)


def _build_stack(recipe, folder):
    """A venv on top of conda-forge's torch, so that pip replaces none of conda's files.

    The pins are complete, and pip's resolver doesn't finish on the old ones, so it isn't asked.
    """
    base = folder / "base"
    _create(recipe, base)
    venv = [base / "bin" / "python", "-m", "venv", "--system-site-packages", folder]
    subprocess.run(venv, stdout=sys.stderr, check=True)
    pins = [f"{name}=={version}" for name, version in recipe.pip_pins().items()]
    _install(folder, "--no-deps", *pins)


def build(recipe, folder):
    """Leaves nothing behind if it fails or is interrupted."""
    print(f"building {recipe.name}", file=sys.stderr, flush=True)
    try:
        if recipe.pins_file:
            _build_stack(recipe, folder)
        else:
            _create(recipe, folder)
            if recipe.pip_packages:
                _install(folder, "--prefer-binary", *recipe.pip_packages)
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


def main(names):
    if not names:
        sys.exit(__doc__)
    interpreters = Interpreters(names, keep=True)
    for python in interpreters:
        print(python)
    return bool(interpreters.unbuilt)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
