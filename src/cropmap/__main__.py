"""The `cropmap` program: the command line, in a process that is tuned for one short job.

None of this would be right inside somebody else's program, so the library and `cli.main` do without it.
"""

import gc
import os

# Start-up makes millions of objects that live to the end, and searching those for cycles took a fifth of a small job.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 1_000_000


def run() -> None:
    # Work is spread over tiles, each with one BLAS thread. Its idle threads would only spin as it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    from cropmap.cli import main

    try:
        main()
    finally:
        # Spares the interpreter a last search as it exits.
        gc.freeze()


if __name__ == "__main__":
    run()
