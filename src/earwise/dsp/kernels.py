"""Numba decorators for the live audio path, whose compilation time is the delay of the first start.

Each NumPy function, array expression or slice assignment in a kernel adds up to seconds of compilation, and a loop
with a constant count is unrolled. These kernels therefore use plain loops over `len(...)`, and buffers from the caller.
"""

from typing import Any

import numba
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "no_rewrites": True, "no_cfunc_wrapper": True}

kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)
subkernel = register_jitable(**_OPTIONS)  # for a function that only kernels call
