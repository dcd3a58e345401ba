"""Whether a matrix descriptor's stride fits the tile that TMA wrote."""

from ..observer import Access, RowGroups, Tile
from ..program import Step


class Tiles:
    def __init__(self) -> None:
        self._tiles: dict[int, tuple[Tile, int]] = {}  # By start, newest last, with their spans.
        self._verdicts: dict[tuple[Step, int], tuple[int, int] | None] = {}

    def note(self, step: Step, access: Access) -> tuple[int, int] | None:
        """For a descriptor that misfits, its stride and the tile's."""
        layout, span = access.layout, access.swizzle.span if access.swizzle else 0
        if isinstance(layout, Tile):
            self._tiles.pop(layout.start, None)
            self._tiles[layout.start] = layout, span
        elif layout and self._tiles:
            # The four warps of a wgmma share a descriptor.
            for first in access.hosts[::4].min(axis=1).tolist():
                if (step, first) not in self._verdicts:
                    self._verdicts[step, first] = self._misfit(first, layout, span)
                if strides := self._verdicts[step, first]:
                    return strides
        return None

    def _misfit(self, first: int, read: RowGroups, span: int) -> tuple[int, int] | None:
        """A kernel may skip rows on purpose, but not repeat them or leave the tile."""
        for tile, pitch in reversed(self._tiles.values()):
            if 0 <= first - tile.start < tile.rows * pitch:
                natural, last = read.rows * span, first + (read.groups - 1) * read.stride
                fits = pitch != span or (read.stride > natural and last < self._end(tile, span))
                return None if fits else (read.stride, natural)
        return None

    def _end(self, tile: Tile, span: int) -> int:
        """Of a tile, and those after it that hold the next rows of the same tensor."""
        while True:
            end, source = (
                tile.start + tile.rows * span,
                tile.source + tile.rows * tile.source_stride,
            )
            if end not in self._tiles or self._tiles[end][0].source != source:
                return end
            tile = self._tiles[end][0]
