"""What a measuring child imports. One that has listed a backend does so while it waits for work."""

import os

# The BLAS would start a spinning thread on every core, for sums that only check results.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy.random  # noqa: F401
import pynvml  # noqa: F401

from gpudoctor.passport.bench import worker

__all__ = ["worker"]
