"""The user's words for the threads, lines and memory of one launch."""

import linecache
from collections.abc import Sequence
from math import prod

from tirx_triton.ir.arch import MOST_THREADS, RESERVED_SHARED_BYTES
from tirx_triton.report import Place

from ..diagnostics import source_line
from ..instructions.tensor_memory import CELL_BYTES, COLUMNS
from ..program import Step, name_of_shared
from ..wave import Launch, unflatten
from .mistakes import Party

# The tensors in dynamic shared memory: each one's name, offset and size.
SharedViews = Sequence[tuple[str, int, int]]


class Names:
    def __init__(self, launch: Launch, views: SharedViews, previous: "Names | None") -> None:
        self._launch, self._views, self.previous = launch, views, previous
        self.kernel = launch.program.entry.name

    def line(self, step: Step) -> tuple[str, int]:
        source = self._launch.program.source
        return source_line(source, step) or ("PTX", source.line_of(step.statement.position))

    def line_of(self, party: Party) -> tuple[str, int]:
        return (self.previous if party.is_previous and self.previous else self).line(party.step)

    def place(self, party: Party) -> Place:
        if party.is_previous and self.previous:
            return self.previous.place(party._replace(is_previous=False))
        launch, (file, line) = self._launch, self.line(party.step)
        block, thread = divmod(party.agent, MOST_THREADS)
        cluster, rank = divmod(block, prod(launch.cluster))
        x, y, z = launch.block_index(launch.chosen[cluster], rank)
        source = linecache.getline(file, line).strip()
        return Place(file, line, source, party.action, (x, y, z), unflatten(thread, launch.block))

    def memory(self, space: str, place: int) -> tuple[str | None, str]:
        """The name of the tensor at a place, if it has one, and words for that place."""
        if space == "global":
            regions = self._launch.bounds.everything.regions
            holding = [region for region in regions if region.start <= place < region.end]
            if not holding:
                return None, f"global memory at {place:#x}"
            names = "' or '".join(dict.fromkeys(region.name for region in holding))
            return holding[0].name, f"'{names}' (byte {place - holding[0].start})"
        if space == "tensor":
            lane, column = divmod(place // CELL_BYTES, COLUMNS)
            return None, f"tensor memory (lane {lane}, column {column})"
        if space != "shared":
            return None, f"{space} memory (byte {place})"
        variables = self._launch.program.shared_offsets
        before = [variable for variable, offset in variables.items() if offset <= place]
        if not before:
            return None, f"shared memory (byte {place - RESERVED_SHARED_BYTES})"
        variable = max(before, key=variables.__getitem__)
        name, offset = name_of_shared(variable), place - variables[variable]
        views = [view for view in self._views if 0 <= offset - view[1] < view[2]]
        if views and not variable.count:
            # A view of one word in a larger one is only a way to get at the pool's address.
            name, start, _ = min(views, key=lambda view: (view[2] <= 4, view[2]))
            offset -= start
        return name, f"'{name}' (shared memory, byte {offset})"
