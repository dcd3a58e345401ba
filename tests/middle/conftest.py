import pytest

from tirx_triton.optimiser import variants


@pytest.fixture(autouse=True)
def any_grid_fills_the_gpu(monkeypatch):
    monkeypatch.setattr(variants, "FULL_GRID_THREADS", 0)
