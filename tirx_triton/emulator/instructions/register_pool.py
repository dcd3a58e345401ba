"""setmaxnreg. Registers are unlimited here, so the block's pool is only counted."""

import numpy as np

from tirx_triton.ir.arch import WARP
from tirx_triton.ptx.scalars import Array

from ..convergence import aligned
from ..decoder import Instruction, rule
from ..errors import Fault
from ..program import Action
from ..wave import Threads, Unit, Wave

_REGISTER_FILE = 1 << 16


class RegisterPool(Unit):
    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        warps, self._per_block = wave.size // WARP, wave.block_stride // WARP
        # Where the count at the start is not known, it is taken to be the most that it can be.
        most = min(_REGISTER_FILE // wave.block_stride, 256) // 8 * 8
        self._start = wave.launch.registers or most
        self._owned = np.full(warps, self._start)  # By each thread of a warp.
        self._wanted = np.zeros(warps, np.int64)  # Not zero while a warp waits.
        self._is_known = np.full(warps, wave.launch.registers is not None)

    def _free(self, warp: int) -> int:
        """What the warp's block has left, for each lane. Only a `.dec` gives any back."""
        first = warp // self._per_block * self._per_block
        held = int(self._owned[first : first + self._per_block].sum())
        return self._start * self._per_block - held

    def resize(self, warp: int, count: int, grows: bool) -> bool:
        """Whether the warp now has `count` registers for each thread. If not, it must wait."""
        owned = int(self._owned[warp])
        if self._is_known[warp] and (count < owned if grows else count > owned):
            verb = "inc cannot lower" if grows else "dec cannot raise"
            raise Fault(f"setmaxnreg.{verb} a warp's {owned} registers to {count}", warp * WARP)
        if count - owned > self._free(warp):
            self._wanted[warp] = count
            return False
        self._owned[warp], self._wanted[warp] = count, 0
        self._is_known[warp] = self.wave.changed = True
        return True

    def explain_wait(self, thread: int) -> str | None:
        warp = thread // WARP
        if not self._wanted[warp]:
            return None
        return (
            f"waits to go from {self._owned[warp]} to {self._wanted[warp]} registers, but its "
            f"block started with {self._start} for each thread, and has "
            f"{self._free(warp)} left for this warp's"
        )


@rule("setmaxnreg")
def _set_registers(op: Instruction) -> Action:
    grows = op.choice("inc", "dec") == "inc"
    op.accept("sync", "aligned", "u32")
    count = op.constant()
    if count % 8 or not 24 <= count <= 256:
        raise Fault("setmaxnreg takes a multiple of 8 from 24 to 256")

    def run(threads: Threads) -> Array:
        pool, warps = threads.wave.unit(RegisterPool), threads.warps[::WARP].tolist()
        stalled = np.repeat([not pool.resize(warp, count, grows) for warp in warps], WARP)
        if (observer := threads.wave.observer) and not stalled.all():
            observer.set_registers(threads.where(~stalled))
        return stalled

    return aligned(run)
