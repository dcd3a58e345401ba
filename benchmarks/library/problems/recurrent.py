"""Decoding steps of Mamba, Gated DeltaNet and Kimi Delta Attention, over a pool of states."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .common import Case, Config, Problem, normal, poisoned, tensor_map

_BF16 = torch.bfloat16
_DIM = 128  # of a delta rule's keys and values
_EPS = 1e-6
_SPARE_SLOTS = 2
_TOLERANCE = (8e-3, 2e-3)  # a step of bfloat16


def _mamba(config: Config, box: tuple[int, int] = (0, 0)) -> Problem:
    """`box` is the rows and columns of the state that the kernel copies at once, if it does."""
    batch, heads, dim, size = (config[key] for key in ("batch", "nheads", "dim", "dstate"))
    tokens, groups = (
        config.get("tokens", 1),
        config.get("ngroups") or heads // config["heads_per_group"],
    )
    pool = normal(batch + _SPARE_SLOTS, heads, dim, size, dtype=_BF16)
    slots = torch.randperm(len(pool))[:batch]
    x, dt = normal(batch, tokens, heads, dim, dtype=_BF16), normal(batch, tokens, heads)
    b, c = (normal(batch, tokens, groups, size, dtype=_BF16, scale=size**-0.5) for _ in range(2))
    a, d, bias = -torch.rand(heads) - 0.5, normal(heads), normal(heads)
    out = poisoned(*x.shape, dtype=_BF16)

    arguments: dict[str, object] = {
        "state": pool,
        "x": x,
        "dt": dt,
        "matrix_a": a,
        "matrix_b": b,
        "matrix_c": c,
    }
    arguments.update(d_weight=d, dt_bias=bias, state_indices=slots, output=out, pad_slot_id=-1)
    arguments.update(state_stride_batch=pool.stride(0), state_indices_stride_batch=1)
    arguments.update(nheads_runtime=heads, ngroups_runtime=groups, cache_steps=tokens)
    # With few heads in all, the simple kernel gives each block four rows.
    tiles = dim // 4 if batch * heads < 2 * config["sms"] else 1
    arguments.update(dt_softplus=1, update_state=1, dim_tiles_runtime=tiles)
    for name, tensor in {"x": x, "dt": dt, "b": b, "c": c, "out": out}.items():
        arguments[f"{name}_stride_batch"], arguments[f"{name}_stride_mtp"] = tensor.stride()[:2]
    if any(box):
        arguments["tensor_state"] = tensor_map(pool, 1, 1, *box)
        for name, tensor in {"x": x, "b": b, "c": c}.items():
            arguments[f"tensor_{name}"] = tensor_map(tensor, 1, tokens, 1, tensor.shape[-1])

    state, steps, outputs = pool[slots].float(), softplus(dt + bias)[..., None], []
    b_heads, c_heads = (m.float().repeat_interleave(heads // groups, 2) for m in (b, c))
    for t in range(tokens):
        decay = (steps[:, t] * a[:, None]).exp()[..., None]
        state = state * decay + (steps[:, t] * x[:, t])[..., None] * b_heads[:, t, :, None]
        outputs.append((state * c_heads[:, t, :, None]).sum(-1) + d[:, None] * x[:, t])
    expected = [torch.stack(outputs, 1), pool.float().index_copy(0, slots, state)]
    return Problem(arguments, lambda: [out, pool], expected, *_TOLERANCE)


def _unit(x: Tensor, heads: int) -> Tensor:
    x = x.float().repeat_interleave(heads // x.shape[2], 2)
    return x * (x.square().sum(-1, keepdim=True) + _EPS).rsqrt()


def _delta_rule(
    pool: Tensor, slots: Tensor, qk: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor
) -> Problem:
    """What the two delta rules share. Inputs are [batch, token, head, ...]."""
    q, k = (_unit(x, v.shape[2]) for x in qk)
    state, outputs = pool[slots].float(), []
    for t in range(v.shape[1]):
        state = state * log_decay[:, t, :, None].exp()
        error = (v[:, t] - (state * k[:, t, :, None]).sum(-1)) * beta[:, t, :, None]
        state = state + error[..., None] * k[:, t, :, None]
        outputs.append((state * q[:, t, :, None]).sum(-1) * _DIM**-0.5)
    out = poisoned(*v.shape, dtype=_BF16)
    expected = [torch.stack(outputs, 1), pool.float().index_copy(0, slots.long(), state)]
    arguments: dict[str, object] = {
        "state": pool,
        "q": qk[0],
        "k": qk[1],
        "v": v,
        "out": out,
        "output": out,
    }
    return Problem(
        {**arguments, "state_slot_stride": pool.stride(0)},
        lambda: [out, pool],
        expected,
        8e-3,
        2e-4,
    )


def _gated_delta(config: Config, state_dtype: torch.dtype = _BF16) -> Problem:
    batch, tokens, heads = config["batch"], config.get("seq_len", 1), config["num_v_heads"]
    pool = normal(batch, heads, _DIM, _DIM, dtype=state_dtype)
    slots = torch.randperm(batch, dtype=torch.int32)
    qk = normal(2, batch, tokens, config["num_heads"], _DIM, dtype=_BF16)
    v = normal(batch, tokens, heads, _DIM, dtype=_BF16)
    a, b = (normal(batch, tokens, heads, dtype=_BF16) for _ in range(2))
    a_log, bias = normal(heads, scale=0.3), normal(heads)
    log_decay = -a_log.exp() * softplus(a + bias)
    problem = _delta_rule(pool, slots, qk, v, log_decay[..., None], b.float().sigmoid())
    problem.arguments.update(A_log=a_log, a=a, dt_bias=bias, b_gate=b, batch=batch)
    problem.arguments.update(read_indices=slots, write_indices=slots, state_head_stride=_DIM**2)
    problem.arguments.update(q_batch_stride=qk.stride(1), k_batch_stride=qk.stride(1))
    problem.arguments.update(v_batch_stride=v.stride(0))
    return problem


def _kimi_delta(config: Config) -> Problem:
    batch, heads, bound = config["num_seqs"], config["num_value_heads"], config["lower_bound"]
    pool = normal(config["pool_size"], heads, _DIM, _DIM, dtype=_BF16)
    slots = torch.randperm(len(pool), dtype=torch.int32)[:batch]
    qk = normal(2, batch, 1, config["num_heads"], _DIM, dtype=_BF16)
    v, g = (normal(batch, 1, heads, _DIM, dtype=_BF16) for _ in range(2))
    beta, a_log, bias = (
        torch.rand(batch, 1, heads).to(_BF16),
        normal(heads, scale=0.3),
        normal(heads, _DIM),
    )
    log_decay = bound * (a_log.exp()[:, None] * (g + bias)).sigmoid()
    problem = _delta_rule(pool, slots, qk, v, log_decay, beta.float())
    starts = torch.arange(batch + 1, dtype=torch.int32)
    problem.arguments.update(g=g, beta=beta, a_log=a_log, dt_bias=bias, lower_bound=bound)
    problem.arguments.update(cu=starts, cu_seqlens=starts, ssm_idx=slots, ssm_state_indices=slots)
    problem.arguments.update(nat=torch.ones_like(slots), q_total=batch, g_stride_q=heads * _DIM)
    problem.arguments.update(scale=_DIM**-0.5, eps=_EPS)
    return problem


def _mamba_case(box: tuple[int, int] = (0, 0)) -> Case:
    return Case(partial(_mamba, box=box), {}, {"batch": 1, "nheads": 8, "ngroups": 1})


CASES = {
    "gdn_decode_bf16_ilp4": Case(_gated_delta, {"batch": 4}, {"batch": 1}),
    "gdn_decode_bf16_wide_vec_mtp": Case(_gated_delta, {"batch": 2}, {"batch": 1}),
    "gdn_decode_bf16_wide_vec_t1": Case(_gated_delta),
    "gdn_decode_fp32_mtp_warp": Case(partial(_gated_delta, state_dtype=torch.float32)),
    "recurrent_kda_decode_grouped": Case(
        _kimi_delta, {"num_seqs": 4, "pool_size": 8}, {"num_seqs": 1}
    ),
    "recurrent_kda_decode_one_warp": Case(_kimi_delta, {"pool_size": 16}),
    "selective_state_update_mtp_horizontal": _mamba_case((32, 128)),
    "selective_state_update_mtp_simple": _mamba_case(),
    "selective_state_update_mtp_vertical": _mamba_case((64, 128)),
    "selective_state_update_stp_horizontal": _mamba_case((64, 32)),
    "selective_state_update_stp_simple": _mamba_case(),
    "selective_state_update_stp_vertical": _mamba_case((16, 128)),
}
