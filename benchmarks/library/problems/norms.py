"""RMS and layer normalisation."""

import torch
from torch.nn.functional import layer_norm, rms_norm

from .common import Case, Config, Problem, normal, poisoned

_EPS = 1e-6
_SCALE = 0.05
_DIT_WIDTH, _DIT_MODULATIONS = 3072, 6
_HEADS = 8


def _rms(rows: int, width: int, names: str, *, add: bool = False, fp8: bool = False) -> Problem:
    """`names` are those of the input, the weight and the output, which may be the input."""
    x, residual = (normal(rows, width, dtype=torch.float16) for _ in range(2))
    weight = normal(width, dtype=torch.float16)
    source, scale, target = names.split()
    dtype = torch.float8_e4m3fn if fp8 else torch.float16
    out = x if target == source else poisoned(rows, width, dtype=dtype)
    total = x.float() + residual.float() * add
    expected = rms_norm(total, (width,), weight.float(), _EPS)
    if fp8:
        expected = (expected / _SCALE).clamp(-448, 448)
    arguments: dict[str, object] = {
        source: x,
        scale: weight,
        target: out,
        "residual": residual,
        "scale_buffer": torch.tensor([_SCALE]),
        "runtime_eps": _EPS,
        **dict.fromkeys(("runtime_M", "batch_size"), rows),
    }
    results, wanted = ([out, residual], [expected, total]) if add else ([out], [expected])
    # Half a step of the output's format, and a little for the arithmetic.
    return Problem(arguments, lambda: results, wanted, *((0.064, 1e-3) if fp8 else (1e-3, 1e-5)))


def _rms_case(names: str, *, add: bool = False, fp8: bool = False) -> Case:
    def make(config: Config) -> Problem:
        return _rms(config["M"], config["H"], names, add=add, fp8=fp8)

    return Case(make, {"M": 4096, "H": 4096}, {"M": 5, "H": 1024})


def _plain_rms(config: Config) -> Problem:
    return _rms(config["batch_size"], config["hidden_size"], "inp wgt out")


def _qk_rms(config: Config) -> Problem:
    batch, heads, width = config["B"], config["N"], config["H"]
    problem = _rms(batch * heads, width, "x weight y")
    problem.arguments.update(runtime_B=batch, runtime_N=heads)
    for name in "xy":
        problem.arguments[f"{name}_batch_stride"] = heads * width
        problem.arguments[f"{name}_head_stride"] = width
    return problem


def _layer(config: Config) -> Problem:
    rows, width = config["M"], config["H"]
    x, gamma, beta = normal(rows, width, dtype=torch.bfloat16), normal(width), normal(width)
    out = poisoned(rows, width, dtype=torch.bfloat16)
    arguments: dict[str, object] = {
        "out": out,
        "x": x,
        "gamma": gamma,
        "beta": beta,
        "runtime_M": rows,
        "runtime_eps": _EPS,
    }
    arguments.update(x_row_stride=width, y_row_stride=width)
    expected = layer_norm(x.float(), (width,), gamma, beta, _EPS)
    return Problem(arguments, lambda: [out], [expected], 4e-3, 1e-4)


def _gated_layer(config: Config) -> Problem:
    """residual + x * (gate + bias), and then its layer norm."""
    rows, width = config["num_rows"], _DIT_WIDTH
    x, residual = (normal(rows, width, dtype=torch.bfloat16) for _ in range(2))
    gates = normal(rows, _DIT_MODULATIONS * width, dtype=torch.bfloat16)
    bias, gamma, beta = (normal(width) for _ in range(3))
    summed, normed = (poisoned(rows, width, dtype=torch.bfloat16) for _ in range(2))
    tensors = {
        "input": x,
        "residual": residual,
        "gate": gates,
        "gate_bias": bias,
        "gamma": gamma,
        "beta": beta,
    }
    tensors.update(residual_output=summed, norm_output=normed)
    arguments: dict[str, object] = {f"{name}_buffer": value for name, value in tensors.items()}
    arguments.update(runtime_batch_size=1, runtime_num_rows=rows)
    arguments.update(runtime_epsilon=_EPS, runtime_has_residual=1)
    total = residual.float() + x.float() * (gates[:, :width].float() + bias)
    expected = [total, layer_norm(total, (width,), gamma, beta, _EPS)]
    return Problem(arguments, lambda: [summed, normed], expected, 4e-3, 1e-4)


CASES = {
    "flashinfer_fused_add_rmsnorm": _rms_case("input_buffer weight input_buffer", add=True),
    "flashinfer_fused_add_rmsnorm_quant": _rms_case(
        "input_buffer weight output", add=True, fp8=True
    ),
    "flashinfer_fused_dit_layernorm": Case(_gated_layer, {}, {"num_rows": 3}),
    "flashinfer_layernorm": Case(_layer, {"M": 4096, "H": 4096}, {"M": 3, "H": 1024}),
    "flashinfer_qk_rmsnorm": Case(_qk_rms, {"B": 4096, "N": _HEADS, "H": 128}, {"B": 3}),
    "flashinfer_rmsnorm": _rms_case("x weight y"),
    "flashinfer_rmsnorm_quant": _rms_case("x weight out", fp8=True),
    "rmsnorm": Case(_plain_rms, {"batch_size": 4096, "hidden_size": 4096}, {"batch_size": 3}),
}
