"""Time the attention kernel in raw PTX against PyTorch's attention and the stock backend.

Run on an H100 or H200: python -m benchmarks.attention
"""

import argparse
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend

import tirx_triton
from tutorials.kernels import attention
from tutorials.kernels.bench import compare, stock
from tutorials.kernels.bench.attention import flops, pytorch

HEADS = 16
# Batch, length and the queries' standard deviation. Lazy rescaling saves less as scores spread.
CASES = ((32, 1024, 1), (6, 5000, 1), (4, 8192, 1), (4, 8192, 8))
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}


def measure(kernels: dict[str, Any], causal: bool, case: tuple[int, int, int]) -> compare.Result:
    """Check each kernel against cuDNN at full size, then time them all."""
    batch, length, spread = case
    q, k, v, out = tensors = attention.make_inputs(batch, HEADS, length, torch.device("cuda"))
    q *= spread
    sides = {name: pytorch(backend, causal, tensors) for name, backend in PEERS.items()}
    expected = sides["cuDNN"]()
    for name, kernel in kernels.items():
        sides[name] = partial(kernel, q, k, v, out.fill_(torch.nan))
        sides[name]()
        torch.testing.assert_close(out, expected, rtol=2e-2, atol=2e-2)
    label = f"{batch} x {length}{', causal' * causal}{f', q x {spread}' * (spread != 1)}"
    return compare.measure(label, flops(q, causal), "TFLOP/s", sides)


def report(causal: bool) -> None:
    sms = torch.cuda.get_device_properties().multi_processor_count
    function = attention.specialise(causal, sms)
    kernels: dict[str, Any] = {compare.OURS: tirx_triton.compile(function, arch="sm_90a")}
    if stock.available():
        kernels["stock"] = stock.compile(function)
    compare.print_results([measure(kernels, causal, case) for case in CASES])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mask", choices=("none", "causal"), help="time only this one")
    mask = parser.parse_args().mask
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        parser.exit(1, "This benchmark needs a Hopper GPU.\n")
    print(f"{torch.cuda.get_device_name()}: batch x length, {HEADS} heads of size 128, bf16")
    print(f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    for causal in (False, True) if mask is None else (mask == "causal",):
        report(causal)


if __name__ == "__main__":
    main()
