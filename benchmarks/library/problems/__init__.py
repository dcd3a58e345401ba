"""Problems for the library kernels that run on an H100, by kernel name."""

from . import attention, norms, pointwise, recurrent, topk

CASES = {**attention.CASES, **norms.CASES, **pointwise.CASES, **recurrent.CASES, **topk.CASES}
