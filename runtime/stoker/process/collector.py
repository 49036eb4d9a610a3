"""Keeping the garbage collector out of a cold start on Lambda."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """What imports make lives on, so searching it for garbage wastes a tenth of a cold start."""
    if "AWS_LAMBDA_FUNCTION_NAME" not in os.environ or not gc.isenabled() or gc.get_freeze_count():
        yield  # The collector is the app's to manage.
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # The two move everything to the oldest generation, without a search.
        gc.enable()
