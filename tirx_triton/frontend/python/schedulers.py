"""Refuses the configuration in which TIRx's own tile scheduler skips tiles."""

from __future__ import annotations

import ast

from tirx_triton.errors import CompileError
from tirx_triton.frontend.python.steps import Body

# Where tiles are left over both below and beside the full groups, this gives tile (0, 0) for all
# of those below.
_FAULT = "set_tile_coords(0, 0)"
_GUARD = "RESIDUAL_M > 0"


def check(body: Body) -> None:
    for step in body.steps:
        for span in step.spans:
            if not span.file.startswith(body.vocabulary.folder):
                continue
            place = body.files.parsed(span) if span.file.endswith("tile_scheduler.py") else None
            while place is not None and not isinstance(place.node, ast.If):
                statement, place = place.statement, place.parent
            if place is None or not isinstance(branch := place.node, ast.If):
                continue
            if (
                ast.unparse(branch.test) == _GUARD
                and ast.unparse(branch.body[0]) == _FAULT
                and statement in branch.body
            ):
                raise CompileError(
                    "with serpentine=True, TIRx's ClusterPersistentScheduler2D skips tiles unless "
                    "one of its counts of tiles is a constant multiple of l2_group_size; write a "
                    "scheduler of your own, as docs/writing.md shows",
                    step.spans[0].location,
                )
