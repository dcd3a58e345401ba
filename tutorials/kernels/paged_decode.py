"""Attention for one new token of each sequence, over a paged cache, with grouped heads, in bf16.

A block takes one head of the cache and up to eight of the queries that share it. Each of its warps
takes every few runs of 16 tokens, and they merge their results at the end. So a small batch of long
sequences does not fill the GPU: give it more warps.

Every cached byte is used once, so it goes straight to the registers from which `mma.sync` reads it.
A sum does not care about the order of its terms. That lets a lane load 16 adjacent bytes, and call
them whichever features the instruction expects of it.
"""

import math
from typing import Any

import torch
from tvm_tirx.backend.cuda.lang import SMEMPool
from tvm_tirx.script import tirx as T

import tirx_triton

from .attention import HEAD_SIZE, SCALE, from_lane, larger, registers
from .tma import elements

BATCH, HEADS, KV_HEADS = T.dynamic("batch"), T.dynamic("heads"), T.dynamic("kv_heads")
PAGES, PAGE_SIZE, MOST_PAGES = (
    T.dynamic("pages", "int64"),
    T.dynamic("page_size"),
    T.dynamic("most_pages"),
)
Cache = T.Tensor((PAGES, KV_HEADS, PAGE_SIZE, HEAD_SIZE), "bfloat16")
Heads = T.Tensor((BATCH, HEADS, HEAD_SIZE), "bfloat16")

RUN = 16  # tokens that a warp takes at once
QUERIES = 8
WARPS_PER_SM = 12  # which leaves each thread 168 registers; with 128 it spills
LOWEST = torch.finfo(torch.float32).min
MMA = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
STREAM = "ld.global.nc.L1::no_allocate.L2::128B.v4.b32"


@T.meta_class
class Run:
    """A warp's place in its sequence. It looks each page up a step early, so that no load waits."""

    def __init__(self, page_table: Any, length: Any, step: int) -> None:
        self.page_table, self.length, self.step = page_table, length, step
        self.position, self.page, self.next_page = (
            T.bind_(T.local_scalar("int32")) for _ in range(3)
        )

    @T.inline
    def look_up(self, position):
        if position < self.length:
            self.next_page = self.page_table[T.cuda.block_idx("z"), T.truncdiv(position, PAGE_SIZE)]

    @T.inline
    def go_to(self, position):
        self.position = position
        self.page = self.next_page
        self.look_up(self.position + self.step)

    def last(self) -> Any:
        """The sequence's last token, counted from this run's first. Negative past its end."""
        return self.length - 1 - self.position

    def address(self, cache: Any, token: Any, feature: Any) -> Any:
        """Past the last token, that one is read again: what a page holds there may be NaN."""
        row = T.truncmod(self.position, PAGE_SIZE) + T.min(token, self.last())
        return cache.ptr_to([T.int64(self.page), T.cuda.block_idx("y"), row, feature])


@T.meta_class
class Warp:
    """An online softmax. Lanes come in eight quads, and quad `i` keeps the state of query `i`."""

    def __init__(self) -> None:
        self.quad, self.place = T.cuda.lane_id() // 4, T.cuda.lane_id() % 4
        self.query, self.keys, self.values = (registers(n, "uint32") for n in (16, 32, 32))
        self.scores, self.weights = registers(8), registers(2, "uint32")
        self.result = registers(32)  # transposed: 16 features of two queries
        self.maximum, self.total = registers(1), registers(1)

    @T.inline
    def start(self, q, batch, head):
        for i in T.unroll(4):
            source = q.ptr_to([batch, head, i * 32 + self.place * 8])
            T.ptx.ld.global_.v4.b32(*elements(self.query, 4 * i, 4), source)
        for i in T.unroll(32):
            self.result[i] = 0.0
        self.maximum[0] = LOWEST
        self.total[0] = 0.0

    def token(self, i: Any) -> Any:
        """Of the four in a run whose scores, and whose values, this lane holds."""
        return i // 2 * 8 + self.place * 2 + i % 2

    @T.inline
    def load_keys(self, k, run):
        for i in T.unroll(8):
            source = run.address(k, i // 4 * 8 + self.quad, i % 4 * 32 + self.place * 8)
            T.ptx[STREAM](*elements(self.keys, 4 * i, 4), source)

    @T.inline
    def load_values(self, v, run):
        for i in T.unroll(8):
            source = run.address(v, self.token(i // 2), i % 2 * 64 + self.quad * 8)
            T.ptx[STREAM](*elements(self.values, 4 * i, 4), source)

    @T.inline
    def score(self, last):
        """scores = q @ keys.T. The instruction has 16 rows, of which the last 8 are zero."""
        zero = T.uint32(0)
        for i in T.unroll(8):
            self.scores[i] = 0.0
        for i in T.unroll(8):
            for half in T.unroll(2):
                T.ptx[MMA](
                    *elements(self.scores, 4 * half, 4),
                    *(self.query[2 * i], zero, self.query[2 * i + 1], zero),
                    *elements(self.keys, 16 * half + 2 * i, 2),
                    *elements(self.scores, 4 * half, 4),
                )
        for i in T.unroll(4):
            scaled = self.scores[i // 2 * 4 + i % 2] * SCALE
            self.scores[i] = T.Select(self.token(i) > last, T.float32(-math.inf), scaled)

    @T.inline
    def exponentiate(self):
        peak: T.float32 = self.maximum[0]
        for i in T.unroll(4):
            peak = larger(peak, self.scores[i])
        peak = larger(peak, from_lane(peak, 1))
        peak = larger(peak, from_lane(peak, 2))
        shrink = T.exp2(self.maximum[0] - peak)
        self.maximum[0] = peak
        self.total[0] *= shrink
        for i in T.unroll(4):
            self.scores[i] = T.exp2(self.scores[i] - peak)
            self.total[0] += self.scores[i]
        for i in T.unroll(2):
            T.ptx.cvt.rn.bf16x2.f32(self.weights[i], self.scores[2 * i + 1], self.scores[2 * i])
            quad = self.place * 2 + i  # whose query this lane's results belong to
            factor = T.gpu_warp_shuffle(T.uint32(0xFFFFFFFF), shrink, quad * 4, 32, 32)
            for j in T.unroll(16):
                self.result[2 * j + i] *= factor

    @T.inline
    def accumulate(self):
        """result.T += values.T @ weights.T. `prmt` pairs up a feature of two adjacent tokens."""
        pairs = T.alloc_local((4,), "uint32")
        for i in T.unroll(8):
            for j in T.unroll(4):
                first, second = (self.values[j // 2 * 16 + 8 * token + i] for token in (0, 1))
                T.ptx.prmt.b32(pairs[j], first, second, T.uint32(0x5410 + j % 2 * 0x2222))
            T.ptx[MMA](
                *(*elements(self.result, 4 * i, 4), *elements(pairs, 0, 4)),
                *(*elements(self.weights, 0, 2), *elements(self.result, 4 * i, 4)),
            )

    @T.inline
    def publish(self, results, maxima, totals):
        warp = T.cuda.warp_id()
        self.total[0] += from_lane(self.total[0], 1)
        self.total[0] += from_lane(self.total[0], 2)
        if self.place == 0:
            maxima[warp, self.quad] = self.maximum[0]
            totals[warp, self.quad] = self.total[0]
        for i in T.unroll(32):
            feature = i // 16 * 64 + self.quad * 8 + i // 2 % 8
            results[warp, self.place * 2 + i % 2, feature] = self.result[i]


@T.inline
def merge(results, maxima, totals, query, feature):
    peak: T.float32 = LOWEST
    for warp in T.unroll(results.shape[0]):
        peak = larger(peak, maxima[warp, query])
    result: T.float32 = 0.0
    total: T.float32 = 0.0
    for warp in T.unroll(results.shape[0]):
        weight = T.exp2(maxima[warp, query] - peak)
        result += results[warp, query, feature] * weight
        total += totals[warp, query] * weight
    return T.Select(total > 0.0, result / total, T.float32(0))  # an empty sequence gives zeros


@T.jit
def paged_decode(
    q: Heads,
    k: Cache,
    v: Cache,
    page_table: T.Tensor((BATCH, MOST_PAGES), "int32"),
    lengths: T.Tensor((BATCH,), "int32"),
    out: Heads,
    *,
    WARPS: T.constexpr = 3,
):
    assert PAGE_SIZE % RUN == 0, "a page must hold a multiple of 16 tokens"
    assert HEADS % KV_HEADS == 0, "every head of the cache must have as many queries"
    group = HEADS // KV_HEADS
    T.device_entry(
        launch=T.cuda.LaunchConfig(
            grid=(T.ceildiv(group, QUERIES), KV_HEADS, BATCH), block=32 * WARPS
        ),
        kernel_attrs=T.cuda.KernelAttributes(min_blocks_per_sm=WARPS_PER_SM // WARPS),
    )
    pool = SMEMPool()
    results = pool.alloc((WARPS, QUERIES, HEAD_SIZE + 1), "float32")
    maxima, totals = (pool.alloc((WARPS, QUERIES), "float32") for _ in range(2))
    pool.commit()
    head, batch = T.cuda.block_idx("y"), T.cuda.block_idx("z")
    first_query = head * group + T.cuda.block_idx("x") * QUERIES
    queries = T.min((head + 1) * group - first_query, QUERIES)
    warp = Warp()
    warp.start(q, batch, first_query + T.min(warp.quad, queries - 1))

    length = lengths[batch]
    run = Run(page_table, length, WARPS * RUN)
    run.look_up(T.cuda.warp_id() * RUN)
    run.go_to(T.cuda.warp_id() * RUN)
    if run.last() >= 0:
        warp.load_keys(k, run)
        warp.load_values(v, run)
    while run.last() >= 0:  # registers are refilled as soon as they are free
        warp.score(run.last())
        run.go_to(run.position + run.step)
        if run.last() >= 0:
            warp.load_keys(k, run)
        warp.exponentiate()
        warp.accumulate()
        if run.last() >= 0:
            warp.load_values(v, run)
    warp.publish(results, maxima, totals)
    T.cuda.cta_sync()
    for i in range(T.cuda.thread_idx("x"), queries * HEAD_SIZE, 32 * WARPS):
        query, feature = i // HEAD_SIZE, i % HEAD_SIZE
        out[batch, first_query + query, feature] = merge(results, maxima, totals, query, feature)


tuned_decode = tirx_triton.autotune(
    [tirx_triton.Config({"WARPS": warps}) for warps in (2, 3, 6, 12)], key=["q", "page_table"]
)(paged_decode)


def make_problem(
    lengths: list[int], heads: int, kv_heads: int, page_size: int, device: torch.device
) -> list[torch.Tensor]:
    """Pages lie in a random order, and what no sequence has filled is NaN."""
    batch, most_pages = len(lengths), max(-(-max(lengths) // page_size), 1)
    table = torch.randperm(batch * most_pages, device=device).view(batch, most_pages)
    sizes = torch.tensor(lengths, device=device)
    unused = torch.arange(most_pages * page_size, device=device) >= sizes[:, None]
    options: dict[str, Any] = {"dtype": torch.bfloat16, "device": device}
    k, v = torch.randn(2, table.numel(), kv_heads, page_size, HEAD_SIZE, **options)
    for cache in (k, v):
        cache.masked_fill_(unused.view(-1, 1, page_size, 1)[table.flatten().argsort()], torch.nan)
    q = torch.randn(batch, heads, HEAD_SIZE, **options)
    return [q, k, v, table.int(), sizes.int(), torch.full_like(q, torch.nan)]


def expected(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, table: torch.Tensor, lengths: torch.Tensor
) -> torch.Tensor:
    """PyTorch's result, in float32."""
    rows = []
    for query, pages, length in zip(q.float(), table, lengths.tolist(), strict=True):
        keys, values = (c[pages].transpose(0, 1).flatten(1, 2)[:, :length].float() for c in (k, v))
        scores = query.unflatten(0, (len(keys), -1)) @ keys.mT / math.sqrt(HEAD_SIZE)
        rows.append((scores.softmax(-1) @ values).flatten(0, 1))
    return torch.stack(rows)
