"""Pausing the garbage collector during a cold start on Lambda.

This runs before the rest of Stoker is imported, so it cannot ask the back end where it is.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause garbage collection, which takes a tenth of a cold start and frees almost nothing."""
    if "AWS_LAMBDA_FUNCTION_NAME" not in os.environ or not gc.isenabled() or gc.get_freeze_count():
        yield  # This is not Lambda, or the app manages the collector itself.
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # The two move everything to the oldest generation, without a search.
        gc.enable()
