"""Makes the large imports cheaper. They are most of what the add-on costs a short crawl."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# numpy's BLAS starts a thread for each core, and by default each spins for tens of
# milliseconds before it sleeps. 2**20 cycles still bridge the gaps within one computation.
_BLAS_SPIN = ("OPENBLAS_THREAD_TIMEOUT", "20")
# Python 3.12 counts some hundreds of its own objects as frozen.
_FEW_FROZEN = 2000


@contextmanager
def importing() -> Iterator[None]:
    """Hold off the garbage collector, which would search each new class and function thrice.

    The collector and the environment are left as they were found.
    """
    with ExitStack() as afterwards:
        name, spin = _BLAS_SPIN
        if name not in os.environ:
            os.environ[name] = spin
            afterwards.callback(os.environ.pop, name, None)
        if gc.isenabled():
            gc.disable()
            afterwards.callback(gc.enable)
            afterwards.callback(_age_heap, len(sys.modules))
        yield


def _age_heap(modules_before: int) -> None:
    """Move what was imported to the oldest generation, unless that would thaw another's heap."""
    if len(sys.modules) > modules_before and gc.get_freeze_count() < _FEW_FROZEN:
        gc.freeze()
        gc.unfreeze()
