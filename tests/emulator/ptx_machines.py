"""Runs raw PTX on the emulator or on a GPU, through one interface."""

import ctypes
import functools
from dataclasses import dataclass

import numpy as np

from tirx_triton.emulator import EmulationError, Memory, Module, encode_tensor_map
from tirx_triton.emulator.checking import Checker


@dataclass
class TensorMap:
    """A kernel argument that describes `array`. Sizes are innermost first, as the driver's are."""

    array: np.ndarray
    dtype: int
    box: tuple
    swizzle: int = 0
    element_strides: tuple | None = None
    nan_fill: int = 0
    dims: tuple | None = None

    def fields(self, address):
        rank = self.array.ndim
        return (
            self.dtype,
            address,
            self.dims or self.array.shape[::-1],
            self.array.strides[-2::-1] if rank > 1 else (),
            self.box,
            self.element_strides or (1,) * rank,
            0,
            self.swizzle,
            0,
            self.nan_fill,
        )


def kernel(body, arguments, prelude="", target="sm_90a"):
    """Wrap `body` as an entry. %a0, %a1, ... hold the addresses of its arguments.

    %t is the thread's index in its block, %g in the grid, and %s the address of shared memory.
    """
    params, loads = [], []
    for index, argument in enumerate(arguments):
        if isinstance(argument, TensorMap):
            params.append(f".param .align 64 .b8 a{index}[128]")
            loads.append(f"mov.b64 %a{index}, a{index}; cvta.param.u64 %a{index}, %a{index};")
        else:
            params.append(f".param .u64 a{index}")
            loads.append(f"ld.param.u64 %a{index}, [a{index}];")
    return f"""
.version 8.7
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 smem[];
{prelude}
.visible .entry main({", ".join(params)})
{{
.reg .pred %p<16>; .reg .b8 %c<8>; .reg .b16 %h<16>; .reg .b32 %r<300>, %t, %g, %s;
.reg .b64 %d<40>, %a<8>;
{" ".join(loads)}
mov.u32 %t, %tid.x; mov.u32 %g, %ctaid.x; mov.u32 %s, %ntid.x; mad.lo.u32 %g, %g, %s, %t;
mov.u32 %s, smem;
{body}
ret;
}}
"""


def registers(count, first=0, prefix="%r"):
    return "{" + ", ".join(f"{prefix}{first + index}" for index in range(count)) + "}"


def row_access(opcode, argument, count, first=0, prefix="%r"):
    """Load or store `count` registers at row %g of an argument."""
    size = 8 if prefix == "%d" else 4
    lines = [f"mad.wide.u32 %d39, %g, {size * count}, %a{argument};"]
    for index in range(count):
        operands = [f"{prefix}{first + index}", f"[%d39+{size * index}]"]
        lines.append(f"{opcode}.b{8 * size} {', '.join(operands[:: 1 if opcode == 'ld' else -1])};")
    return "\n".join(lines)


def shared_copy(argument, nbytes, *, to_shared, offset=0, per_block=False):
    """All threads of a block copy between an argument and shared memory, and synchronise."""
    move = "ld.b32 w, [g]; st.shared.b32 [s], w;"
    if not to_shared:
        move = "ld.shared.b32 w, [s]; st.b32 [g], w;"
    return f"""{{
    .reg .b32 i, n, s, w; .reg .b64 g; .reg .pred done;
    bar.sync 0; shl.b32 i, %t, 2; mov.u32 n, %ntid.x;
    next: setp.ge.u32 done, i, {nbytes}; @done bra end;
    mov.u32 w, %ctaid.x; mad.lo.u32 w, w, {nbytes * per_block}, i;
    mad.wide.u32 g, w, 1, %a{argument}; add.u32 s, %s, i; add.u32 s, s, {offset};
    {move} mad.lo.u32 i, n, 4, i; bra next;
    end: fence.proxy.async; bar.sync 0; }}"""


def wait(barrier, parity=0):
    return f"""{{ .reg .pred ok;
    again: mbarrier.try_wait.parity.shared::cta.b64 ok, [{barrier}], {parity}; @!ok bra again; }}"""


class Machine:
    def run(self, body, *arguments, prelude="", target="sm_90a", **launch):
        """Run a kernel body. Arrays are passed by pointer, and updated in place."""
        self.launch(kernel(body, arguments, prelude, target), arguments, **launch)

    def launch(self, ptx, arguments, grid=1, block=32, cluster=None, shared=0, cooperative=False):
        shapes = [(*np.atleast_1d(size).tolist(), 1, 1)[:3] for size in (grid, block, cluster or 1)]
        self._launch(ptx, arguments, *shapes[:2], cluster and shapes[2], shared, cooperative)


def _array_of(argument):
    return argument.array if isinstance(argument, TensorMap) else argument


class Emulator(Machine):
    def _launch(self, ptx, arguments, grid, block, cluster, shared, cooperative):
        memory, params, copies = Memory(), [], []
        for index, argument in enumerate(arguments):
            array = _array_of(argument)
            address = memory.allocate(f"a{index}", array.nbytes)
            ctypes.memmove(address, array.ctypes.data, array.nbytes)
            copies.append((array.ctypes.data, address, array.nbytes))
            is_map = isinstance(argument, TensorMap)
            encoded = is_map and encode_tensor_map(*argument.fields(address))
            params.append(encoded or address.to_bytes(8, "little"))
        options = {"cluster": cluster, "shared_bytes": shared, "cooperative": cooperative}
        self._start(Module(ptx), params, memory, grid=grid, block=block, **options)
        for copy in copies:
            ctypes.memmove(*copy)

    def _start(self, module, params, memory, **options):
        module.launch("main", params, memory, **options)


class Checked(Emulator):
    """Leaves what it found in `report`."""

    def _start(self, module, params, memory, **options):
        launch = functools.partial(module.launch, "main", params, memory, **options)
        checker, fault = Checker(), None
        try:
            checker.launch("main", launch, module, memory)
        except EmulationError as error:
            fault = error
        self.report = checker.report(fault)


class Gpu(Machine):
    def __init__(self):
        from cuda.bindings import driver

        self._driver = driver
        self._call("cuInit", 0)
        self._context = self._call("cuDevicePrimaryCtxRetain", self._call("cuDeviceGet", 0))

    def _call(self, name, *arguments):
        status, *results = getattr(self._driver, name)(*arguments)
        assert status == self._driver.CUresult.CUDA_SUCCESS, f"{name}: {status!r}"
        return results[0] if results else None

    def _encode(self, dtype, address, dims, strides, box, steps, interleave, swizzle, l2, fill):
        driver = self._driver
        encoded = self._call(
            "cuTensorMapEncodeTiled",
            driver.CUtensorMapDataType(dtype),
            len(dims),
            address,
            [driver.cuuint64_t(size) for size in dims],
            [driver.cuuint64_t(size) for size in strides or (0,)],
            [driver.cuuint32_t(size) for size in box],
            [driver.cuuint32_t(size) for size in steps],
            driver.CUtensorMapInterleave(interleave),
            driver.CUtensorMapSwizzle(swizzle),
            driver.CUtensorMapL2promotion(l2),
            driver.CUtensorMapFloatOOBfill(fill),
        )
        return ctypes.string_at(encoded.getPtr(), 128)

    def _launch(self, ptx, arguments, grid, block, cluster, shared, cooperative):
        driver, call = self._driver, self._call
        call("cuCtxSetCurrent", self._context)
        module = call("cuModuleLoadData", ptx.encode() + b"\0")
        function = call("cuModuleGetFunction", module, b"main")
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, limit, shared)
        params, buffers = [], []
        for argument in arguments:
            array = _array_of(argument)
            address = int(call("cuMemAlloc", array.nbytes))
            call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
            buffers.append((array, address))
            encoded = isinstance(argument, TensorMap) and self._encode(*argument.fields(address))
            params.append(ctypes.create_string_buffer(encoded or address.to_bytes(8, "little")))
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes = shared
        attribute = driver.CUlaunchAttribute()
        if cluster:
            attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            size = attribute.value.clusterDim
            size.x, size.y, size.z = cluster
        else:
            attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = int(cooperative)
        config.attrs, config.numAttrs = [attribute], 1
        pointers = (ctypes.c_void_p * len(params))(*map(ctypes.addressof, params))
        call("cuLaunchKernelEx", config, function, ctypes.addressof(pointers) if params else 0, 0)
        call("cuCtxSynchronize")
        for array, address in buffers:
            call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)
            call("cuMemFree", address)
        call("cuModuleUnload", module)
