"""An activation and a quantiser."""

import torch

from .common import Case, Config, Problem, normal, poisoned

_BLOCK, _E4M3_MAX, _E8M0_BIAS = 32, 448, 127


def _silu_and_mul(config: Config) -> Problem:
    tokens, width = config["num_tokens"], config["d"]
    x = normal(tokens, 2 * width, dtype=torch.float16)
    out = poisoned(tokens, width, dtype=torch.float16)
    gate, value = x.float().chunk(2, 1)
    expected = torch.nn.functional.silu(gate) * value
    return Problem({"input_global": x, "out_global": out}, lambda: [out], [expected], 1e-3, 1e-5)


def _mxfp8(config: Config) -> Problem:
    count = config["m"] * config["k"] // _BLOCK
    x = normal(count, _BLOCK, dtype=torch.float16, scale=10)
    codes, scales = torch.zeros_like(x, dtype=torch.uint8), torch.zeros(count, dtype=torch.uint8)
    exponent = (x.double().abs().amax(1) / _E4M3_MAX).log2().ceil()
    quantised = (x / exponent.exp2()[:, None]).to(torch.float8_e4m3fn)
    arguments = {"in_global": x, "out_global": codes, "sf_out": scales, "total_sf": count}
    expected = [quantised.view(torch.uint8), exponent + _E8M0_BIAS]
    return Problem(arguments, lambda: [codes, scales], expected)


CASES = {
    "act_and_mul": Case(_silu_and_mul, {"num_tokens": 4096}, {"num_tokens": 3, "d": 1024}),
    "mxfp8_quantize": Case(_mxfp8, {"m": 4096, "k": 4096}, {"m": 8, "k": 512}),
}
