"""The steps around attention: scheduling, compressing keys and merging partial results."""

import math

import torch
from torch import Tensor

from .common import Case, Config, Problem, divider, int32, normal, poisoned

_HEAD_DIM = 128
_WORK_FIELDS = 6  # head, row, first query, query count, batch and key block
_QUERIES_PER_ITEM = 1024
_SLOT_SHIFT = 24


def _merged(values: Tensor, log_sums: Tensor) -> list[Tensor]:
    """Partial attention outputs and their log-sum-exps, merged along the first dimension."""
    return [(values * log_sums.softmax(0)[..., None]).sum(0), log_sums.logsumexp(0)]


def _merge_state(config: Config) -> Problem:
    shape = config["seq_len"], config["num_heads"]
    values, sums = normal(2, *shape, config["head_dim"], dtype=torch.float16), normal(2, *shape)
    out, total = poisoned(*values.shape[1:], dtype=torch.float16), poisoned(*shape)
    arguments: dict[str, object] = {
        "v_a": values[0],
        "v_b": values[1],
        "s_a": sums[0],
        "s_b": sums[1],
    }
    arguments.update(v_merged=out, s_merged=total)
    merged, log_sum = _merged(values, sums * math.log(2))  # the kernel's logarithms are binary
    return Problem(arguments, lambda: [out, total], [merged, log_sum / math.log(2)], 1e-3, 1e-4)


def _block_sparse_combine(config: Config) -> Problem:
    splits, heads, queries = config["kv_splits"], config["num_heads"], config["seqlen_q"]
    values, sums = normal(splits, heads, queries, _HEAD_DIM), normal(splits, heads, queries)
    out, total = poisoned(queries, heads, _HEAD_DIM, dtype=torch.bfloat16), poisoned(queries, heads)
    arguments: dict[str, object] = {
        "o_partial": values,
        "lse_partial": sums,
        "out": out,
        "lse": total,
    }
    arguments.update(batch=1, num_heads=heads, seqlen_q=queries, num_splits=splits)
    arguments.update(divider("seqlen_div", queries))
    expected = [result.transpose(0, 1) for result in _merged(values, sums)]
    return Problem(arguments, lambda: [out, total], expected, 4e-3, 1e-4)


def _sparse_combine(config: Config) -> Problem:
    splits, queries, heads = config["topk"], config["seqlen_q"], config["qhead_per_kv"]
    values, sums = normal(splits, queries, heads, _HEAD_DIM), normal(splits, queries, heads)
    counts = torch.randint(1, splits + 1, (queries, 1), dtype=torch.int32)
    out, total = poisoned(queries, heads, _HEAD_DIM, dtype=torch.bfloat16), poisoned(queries, heads)
    arguments: dict[str, object] = {
        "o_partial": values,
        "lse_partial": sums,
        "o_out": out,
        "lse_out": total,
        "split_counts": counts,
        **dict(
            zip(("stride_op_split", "stride_op_q", "stride_op_h"), values.stride(), strict=False)
        ),
        "stride_lp_split": sums.stride(0),
        "stride_lp_q": heads,
        "stride_l_q": heads,
        "stride_sc_q": 1,
        "stride_o_q": out.stride(0),
        "stride_o_h": _HEAD_DIM,
        "cu_seqlens": int32(0, queries),
        "qhead_per_kv": heads,
        "total_q": queries,
        "head_q": heads,
        "num_batches": 1,
        **divider("head_div", heads),
    }
    unused = torch.arange(splits)[:, None, None] >= counts
    # Within each 16 channels, the forward kernel leaves partial outputs in its registers' order.
    ordered = torch.unflatten(values, -1, (-1, 4, 2, 2)).transpose(-3, -2).flatten(-4)
    expected = _merged(ordered, sums.masked_fill(unused, -math.inf))
    return Problem(arguments, lambda: [out, total], expected, 4e-3, 1e-4)


def _compressor(config: Config) -> Problem:
    """Each block of four tokens pools its own second halves and the last block's first halves."""
    (tokens,), width = config["seq_lens"], config["head_dim"]
    blocks = tokens // 4
    kv, score = (normal(blocks, 4, 2, width, dtype=torch.bfloat16) for _ in range(2))
    bias, out = normal(4, 2, width), poisoned(blocks, width, dtype=torch.bfloat16)

    def windows(x: Tensor, first: float) -> Tensor:
        previous = x[:, :, 0].roll(1, 0)
        previous[0] = first
        return torch.cat([previous, x[:, :, 1]], 1)

    expected = (windows(score + bias, -math.inf).softmax(1) * windows(kv.float(), 0)).sum(1)
    arguments: dict[str, object] = {
        "kv": kv,
        "score": score,
        "ape": bias,
        "out": out,
        "nb_total": blocks,
        "n_seq": 1,
    }
    arguments.update(cu_seqlens=int32(0, tokens), cu_seqlens_comp=int32(0, blocks))
    return Problem(arguments, lambda: [out], [expected], 4e-3, 1e-5)


def _selection(config: Config) -> tuple[Tensor, Tensor, Tensor]:
    """Random key blocks for each query, as CSR from blocks to queries, and its work items."""
    heads, queries, rows = config["head_kv"], config["seqlen_q"], config["seqlen_k"] // 128
    ranks = torch.rand(heads, rows, queries).argsort(1)
    chosen = ranks < config["topk"]
    counts = chosen.sum(2)
    pointers = torch.nn.functional.pad(counts.cumsum(1), (1, 0)).int()
    items = [
        (head, row, first, min(count - first, _QUERIES_PER_ITEM), 0, row)
        for head, row_counts in enumerate(counts.tolist())
        for row, count in enumerate(row_counts)
        for first in range(0, count, _QUERIES_PER_ITEM)
    ]
    indices = chosen.nonzero()[:, 2].int().reshape(heads, -1).contiguous()
    return pointers, indices, torch.tensor(items, dtype=torch.int32)


def _schedule(config: Config) -> Problem:
    pointers, _, items = _selection(config)
    table, count = poisoned(*items.shape, dtype=torch.int32), int32(0)
    arguments: dict[str, object] = {
        "k2q_row_ptr": pointers,
        "scheduler_metadata": table,
        "work_count": count,
        "blk_kv": 128,
    }
    arguments.update(cu_seqlens_k=int32(0, config["seqlen_k"]), total_rows=pointers.shape[1] - 1)
    arguments.update(num_batches=1, target=_QUERIES_PER_ITEM, work_capacity=len(items))
    arguments.update(num_heads_kv=config["head_kv"])

    def results() -> list[Tensor]:
        return [torch.tensor(sorted(table.tolist())), count]

    return Problem(arguments, results, [items, int32(len(items))], counters=("work_count",))


def _split_slots(config: Config) -> Problem:
    """Every reference to a query gets one of its `topk` slots, in whatever order they come."""
    pointers, indices, items = _selection(config)
    heads, queries, topk = config["head_kv"], config["seqlen_q"], config["topk"]
    packed = poisoned(*indices.shape, dtype=torch.int32)
    counts = torch.zeros(queries, heads, dtype=torch.int32)
    arguments: dict[str, object] = {
        "k2q_row_ptr": pointers,
        "k2q_q_indices": indices,
        "k2q_qsplit_indices": packed,
        "scheduler_metadata": items,
        "work_count": int32(len(items)),
        "work_capacity": len(items),
        "split_counts": counts,
        "cu_seqlens_q": int32(0, queries),
        "nnz_capacity": indices.shape[1],
        "total_rows": pointers.shape[1] - 1,
        "num_batches": 1,
        "total_q": queries,
        "topk": topk,
        "num_heads_kv": heads,
        "max_seqlen_q": queries,
    }
    every_slot = (torch.arange(topk)[:, None] << _SLOT_SHIFT | torch.arange(queries)).flatten()

    def results() -> list[Tensor]:
        return [packed % 2**_SLOT_SHIFT, packed.sort().values, counts]

    expected = [indices, every_slot.expand(heads, -1), torch.full_like(counts, topk)]
    return Problem(arguments, results, expected, counters=("split_counts",))


_LONG = {"seqlen_q": 32768, "seqlen_k": 32768}
_SHORT = {"seqlen_q": 96, "seqlen_k": 512, "topk": 2}
CASES = {
    "cudnn_sm100_bsa_forward_combine_blk64": Case(
        _block_sparse_combine,
        {"num_heads": 8, "seqlen_q": 4096, "kv_splits": 4},
        {"num_heads": 2, "seqlen_q": 19},
    ),
    "cudnn_sm100_csa_compressor_fwd": Case(
        _compressor, {"seq_lens": (32768,)}, {"seq_lens": (24,)}
    ),
    "merge_state": Case(
        _merge_state, {"seq_len": 4096, "num_heads": 32, "head_dim": 128}, {"seq_len": 3}
    ),
    "msa_sparse_atten_fwd_combine_sm100": Case(
        _sparse_combine, {"seqlen_q": 2048}, {"seqlen_q": 5}
    ),
    "msa_sparse_prepare_flat_schedule_sm100": Case(_schedule, _LONG, _SHORT),
    "msa_sparse_prepare_fwd_split_atomic_sm100": Case(_split_slots, _LONG, _SHORT),
}
