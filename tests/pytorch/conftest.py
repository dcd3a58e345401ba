import pytest

from tirx_triton import frontend
from tirx_triton.runtime import cache


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Our folder in a new cache. Triton keeps its own, and so the launcher that it has built."""
    folder = tmp_path / "cache" / "tirx_triton"
    monkeypatch.setattr(cache, "directory", lambda: folder)
    monkeypatch.delenv("TRITON_ALWAYS_COMPILE", raising=False)
    return folder


@pytest.fixture
def compilations(empty_cache, monkeypatch):
    """Every function that reaches TIRx's passes, starting from an empty cache."""
    seen = []
    read = frontend.read

    def counting(source, *args, **kwargs):
        seen.append(source)
        return read(source, *args, **kwargs)

    monkeypatch.setattr(frontend, "read", counting)
    return seen
