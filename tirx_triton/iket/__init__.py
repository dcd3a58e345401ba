"""In-kernel event tracing (IKET), for NVIDIA's tracer and for our own collector.

Compiling: `modes`, then `prepare`, which uses `checks`, `balance`, `nvidia` and `collector`.
Running: `recording` hands out buffers, `decoding` reads them, and `report` shows the result.
`records` is the format that the two sides share.
"""
