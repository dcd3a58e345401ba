import os
import tempfile

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

# Seeded, so that a failure in CI is the same failure on every machine. Failures are not shrunk,
# because every attempt is a compilation.
settings.register_profile(
    "seeded",
    derandomize=True,
    phases=[Phase.explicit, Phase.generate],
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    # A kernel that an earlier run cached must not stand in for one that should be compiled.
    cache = tempfile.TemporaryDirectory(prefix="tirx_triton_tests")
    config.add_cleanup(cache.cleanup)
    os.environ["TRITON_CACHE_DIR"] = os.environ.get("TIRX_TRITON_TEST_CACHE", cache.name)
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
