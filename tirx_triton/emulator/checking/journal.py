"""An observer whose launch can be undone."""

import numpy as np

from tirx_triton._core import Journal

from ..observer import Access, Observer
from ..wave import Threads
from .ordering import READS


class Journalled(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.journal = Journal()

    def access(self, threads: Threads, access: Access) -> None:
        if access.space in ("global", "generic") and access.operation not in READS:
            self.journal.note(np.ascontiguousarray(access.hosts), access.size)
