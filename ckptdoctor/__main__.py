"""Starts the command line. The garbage collector is set first, as imports keep it busy."""

import atexit
import gc

YOUNG_OBJECTS = 200_000  # between two collections; more than the imports make


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # spares the last collection, which frees nothing that matters

    from ckptdoctor.cli import main as program

    program.main()


if __name__ == "__main__":
    main()
