"""What each op does besides giving a value. Every analysis of effects reads this one table."""

from __future__ import annotations

import enum
import functools
import re
from typing import NamedTuple

from tirx_triton.ir import nodes, nvshmem
from tirx_triton.ir.traversal import walk


class Effect(enum.Flag):
    PURE = 0
    READS = enum.auto()  # memory
    WRITES = enum.auto()
    SYNCHRONISES = enum.auto()  # makes other threads' writes visible, or its own to them
    EXCHANGES = enum.auto()  # values with the other lanes of its warp
    OBSERVES = enum.auto()  # the clock, or where in the hardware it runs
    ACTS = enum.auto()  # prints, traps, sleeps or ends the thread
    AWAITS_GRID = enum.auto()  # may wait for another launch, which may write any argument
    AWAITS_PEERS = enum.auto()  # may wait for another GPU or the host, which may too
    UNKNOWN = READS | WRITES | SYNCHRONISES | EXCHANGES | OBSERVES | ACTS


class Addresses(enum.Enum):
    """What an op does with the addresses among its arguments."""

    CARRIES = enum.auto()  # its result may be made from them
    READS = enum.auto()
    WRITES_FIRST = enum.auto()  # the others may be what it stores
    ESCAPE = enum.auto()


class Properties(NamedTuple):
    effects: Effect
    addresses: Addresses = Addresses.ESCAPE
    cheap: bool = False  # so cheap and harmless that it may run where its value is not wanted


class CallEffects(NamedTuple):
    """What one call of foreign code does. A pass that knows puts it in `attrs[CALL_EFFECTS]`."""

    effects: Effect
    written: frozenset[int] = frozenset()  # arguments, by position
    escaped: frozenset[int] = frozenset()
    hidden_writes: bool = False  # to memory that no argument points to
    read: frozenset[int] | None = None  # None if it may read any
    written_maps: frozenset[int] = frozenset()  # tensor maps that a copy stores through
    references: frozenset[int] = frozenset()  # elements that are passed by their addresses


CALL_EFFECTS = "effects"

# Function -> its number of arguments.
MATH = {
    **dict.fromkeys(
        "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs "
        "floor log log10 log1p log2 nearbyint rint round rsqrt sin sinh sqrt tan tanh "
        "trunc".split(),
        1,
    ),
    **dict.fromkeys("atan2 copysign fmax fmin fmod hypot ldexp nextafter pow".split(), 2),
    "fma": 3,
}
# Every spelling of those, and of the bit counts, in CUDA's libraries.
_MATH_SYMBOLS = {
    form.format(name)
    for name in MATH
    for form in ("{}", "{}f", "__{}f", "h{}", "__nv_{}", "__nv_{}f", "__nv_fast_{}f")
} | {"__habs", "__hfma", "__clz", "__clzll", "__popc", "__popcll"}

_E, _A = Effect, Addresses
_MEMORY = _E.READS | _E.WRITES
_UNKNOWN = Properties(_E.UNKNOWN)
_GROUPS = {
    Properties(_E.PURE, _A.CARRIES, cheap=True): (
        "add sub mul min max eq ne lt le gt ge lshift rshift bitwiseand bitwiseor bitwisexor cast "
        "reinterpret"
    ),
    Properties(_E.PURE, cheap=True): (
        "and or not bitwisenot broadcast cuda.thread_idx cuda.block_idx rounded.add rounded.sub "
        "rounded.mul rounded.fma rounded.neg rounded.eq rounded.ne rounded.lt rounded.le "
        "rounded.gt rounded.ge at_run_time"
    ),
    Properties(_E.PURE, _A.CARRIES): (
        "div mod floordiv floormod select if_then_else address_of ptr_byte_offset "
        "handle_add_byte_offset stack_make_dltensor gpu_thread_invariant"
    ),
    Properties(_E.PURE, _A.READS): "isnullptr assume assume_aligned separate",
    Properties(_E.PURE): (
        f"{' '.join(MATH)} minnum maxnum isnan clz popcount undef likely assume_always "
        "ignore_loop_partition kernel_replace_point gpu_thread_filter gpu_active_thread_selector "
        "ramp shuffle vector_low vector_high vector_combine get_active_lane_mask gpu_dp4a ptx.addr "
        "stack_make_shape cuda.block_dim cuda.grid_dim cuda.thread_rank cuda.cluster_id "
        "cuda.cluster_cta_id cuda.cluster_dim cuda.fdividef cuda.ffs_u32 cuda.get_tmem_addr "
        "cuda.cvta_generic_to_shared cuda.smem_addr_from_uint64 cuda.uint_as_float "
        "cuda.float_as_uint cuda.half2float cuda.bfloat162float cuda.make_float2 cuda.float2_x "
        "cuda.float2_y cuda.fadd2_rn cuda.fmul2_rn cuda.float22bfloat162_rn cuda.bfloat1622float2 "
        "cuda.float22bfloat162_rn_from_float2 cuda.hmin2 cuda.hmax2 cuda.fp8x4_e4m3_from_float4 "
        "iket.warn iket.metadata multiply_high reciprocal ceil_log2"
    ),
    Properties(_E.READS, _A.READS): "masked_load cuda.ldg",
    Properties(_E.WRITES, _A.WRITES_FIRST): "masked_store",
    Properties(_MEMORY): (
        "cuda.float22half2 cuda.half8tofloat8 cuda.float8tohalf8 cuda.mma_fill gpu_fill_fragment "
        "cuda.cast_pair cuda.runtime_instr_desc cuda.wgmma_encode_matrix_descriptor "
        "cuda.tcgen05_encode_matrix_descriptor cuda.tcgen05_encode_instr_descriptor "
        "cuda.tcgen05_encode_instr_descriptor_block_scaled cuda.timer_init"
    ),
    Properties(_MEMORY | _E.SYNCHRONISES, _A.WRITES_FIRST): (
        "atomic_add cuda.atomic_add cuda.atomic_cas"
    ),
    Properties(_E.SYNCHRONISES): (
        "cuda.cta_sync cuda.warp_sync cuda.warpgroup_sync cuda.cluster_sync cuda.grid_sync "
        "gpu_storage_sync cuda.syncthreads_and cuda.syncthreads_or "
        "cuda.wgmma_noop_barrier"
    ),
    Properties(_E.SYNCHRONISES | _E.AWAITS_GRID): "cuda.thread_fence",
    Properties(_MEMORY | _E.SYNCHRONISES | _E.AWAITS_GRID): "cuda.wait_until",
    Properties(_MEMORY | _E.SYNCHRONISES): (
        "cuda.mbarrier_wait cuda.mbarrier_wait_acquire_cluster s_tir.cp_async_raw"
    ),
    Properties(_E.EXCHANGES): (
        "cuda.__shfl_sync cuda.__shfl_up_sync cuda.__shfl_down_sync cuda.__shfl_xor_sync "
        "gpu_warp_shuffle gpu_warp_shuffle_up gpu_warp_shuffle_down gpu_warp_shuffle_xor "
        "cuda.__activemask gpu_warp_activemask cuda.elect_sync cuda.any_sync cuda.ballot_sync "
        "cuda.reduce_add_sync_u32 cuda.reduce_min_sync_u32 cuda.warp_reduce"
    ),
    Properties(_MEMORY | _E.EXCHANGES | _E.SYNCHRONISES): (
        "cuda.cta_reduce gpu_load_matrix_sync gpu_store_matrix_sync gpu_mma_sync cuda.bmma_sync "
        "cuda.mma_store ptx_legacy.mma ptx_legacy.ldmatrix"
    ),
    Properties(_E.OBSERVES): "cuda.mov_sreg cuda.clock64",
    Properties(_E.READS | _E.OBSERVES): "call_pure_extern",
    Properties(_E.ACTS, _A.READS): "cuda.printf free_workspace",
    Properties(_E.ACTS): (
        "prefetch cuda.nano_sleep cuda.trap_when_assert_failed gpu_thread_return checked"
    ),
    Properties(_E.UNKNOWN | _E.AWAITS_PEERS): " ".join(nvshmem.OPS),
    _UNKNOWN: (
        "call call_extern cuda.func_call call_packed call_cpacked stack_alloca alloc_workspace "
        "cuda.timer_start cuda.timer_end cuda.timer_finalize iket.open iket.close cuda.iket_mark "
        "cuda.iket_range_start cuda.iket_range_end cuda.iket_range_push cuda.iket_range_pop "
        "cuda.iket_sentinel_token cuda.iket_official_event "
        "triton.thread_call triton.block_call"
    ),
}
TABLE = {op: properties for properties, ops in _GROUPS.items() for op in ops.split()}
# Those that let an address escape and store through it, wherever it points.
STORE_ANYWHERE = frozenset(
    "cuda.float22half2 cuda.half8tofloat8 cuda.float8tohalf8 cuda.cast_pair gpu_store_matrix_sync "
    "cuda.mma_store cuda.timer_init cuda.timer_start cuda.timer_end cuda.timer_finalize".split()
)

# As an option of an op, in inline PTX, and in CUDA C++.
_SYSTEM_SCOPE = re.compile(r"(^|\.)sys\b|_system\b")

# PTX instructions go by the start of their opcodes.
_PTX_READERS = ("ld", "prefetch", "applypriority", "createpolicy", "fence", "multimem.ld_reduce")
_PTX_WRITERS = ("st", "red.", "atom.", "cp.", "multimem.", "tensormap.")
_PTX_LOADERS = (
    "ld",
    "atom.",
    "red.",
    "cp.reduce.",
    "multimem.red",
    "multimem.ld",
    "multimem.cp.red",
)
_ORDERS_ACROSS_GRIDS = frozenset(("gpu", "gl", "volatile"))
_PTX_ARITHMETIC = frozenset(
    "abs and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div dp2a dp4a ex2 fma fns lg2 "
    "lop3 mad24 max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp set setp shf shl "
    "shr sin slct sqrt szext tanh testp xor add sub mad".split()
)


def of_call(call: nodes.Call) -> Properties:
    """An op that the table lacks may do anything."""
    if CALL_EFFECTS in call.attrs:
        return Properties(call.attrs[CALL_EFFECTS].effects)
    if call.op in ("call_extern", "call_pure_extern"):
        name = call.args[0]
        if isinstance(name, nodes.Const) and name.value in _MATH_SYMBOLS:
            return TABLE["exp"]
    if call.op in ("cuda.wait_until", "cuda.func_call"):
        texts = (arg.value for arg in call.args if isinstance(arg, nodes.Const))
        if any(isinstance(text, str) and _SYSTEM_SCOPE.search(text) for text in texts):
            return Properties(TABLE[call.op].effects | _E.AWAITS_PEERS)
    return TABLE.get(call.op, _UNKNOWN)


@functools.cache
def of_ptx(opcode: str) -> Properties:
    properties = _of_instruction(opcode)
    effects, parts = properties.effects, opcode.split(".")
    if "sys" in parts:
        effects |= _E.AWAITS_PEERS
    on_chip = any(part.startswith(("shared", "mbarrier")) for part in parts)
    if not on_chip and not _ORDERS_ACROSS_GRIDS.isdisjoint(parts):
        effects |= _E.AWAITS_GRID
    return properties._replace(effects=effects)


def reads_first_address(opcode: str) -> bool:
    """Whether an instruction depends on what its first address holds."""
    return opcode.startswith(_PTX_LOADERS)


def _of_instruction(opcode: str) -> Properties:
    if opcode.partition(".")[0] in _PTX_ARITHMETIC and ".cc" not in opcode:
        return Properties(_E.PURE)
    if opcode.startswith("griddepcontrol.wait"):
        return Properties(_E.UNKNOWN | _E.AWAITS_GRID)
    if opcode.startswith(_PTX_READERS) or ".prefetch" in opcode:
        return Properties(_E.UNKNOWN & ~_E.WRITES, _A.READS)
    return Properties(_E.UNKNOWN, _A.WRITES_FIRST) if opcode.startswith(_PTX_WRITERS) else _UNKNOWN


def effects_of(root: nodes.Node | nodes.Block) -> Effect:
    """What the ops under `root` may do. Loads and stores are no ops."""
    found = set()
    for node in walk(root):
        if isinstance(node, nodes.Call):
            found.add(of_call(node).effects)
        elif isinstance(node, nodes.Ptx):
            found.add(of_ptx(node.opcode).effects)
        elif isinstance(node, nodes.Assert):
            found.add(_E.ACTS)
    return functools.reduce(Effect.__or__, found, _E.PURE)
