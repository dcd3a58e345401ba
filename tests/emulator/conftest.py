import numpy as np
import pytest
from ptx_machines import Emulator, Gpu


@pytest.fixture
def emulator():
    return Emulator()


@pytest.fixture(scope="session")
def hardware():
    return Gpu()


@pytest.fixture(params=["emulator", pytest.param("hardware", marks=pytest.mark.gpu)])
def machine(request):
    """The emulator and, where there is one, the GPU: a test that takes this runs on both."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
