"""Compiles a faulty kernel and its corrected twin."""

import functools
import warnings

import harness
import pytest

from tirx_triton import CompileError, CompileWarning


def compiled(kernel, options):
    """Compile a `T.jit` function, and return it with the warnings that it drew."""
    options = dict(options)
    arch = options.pop("arch")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = harness.compile(kernel.specialize(**options), arch=arch)
    return result, [warning for warning in caught if warning.category is CompileWarning]


@functools.cache
def _warnings(kernel, options):
    return [str(warning.message) for warning in compiled(kernel, options)[1]]


def assert_quiet(kernel, options):
    assert _warnings(kernel, frozenset(options.items())) == []


def assert_refused(kernel, twin, fault, file, marker, message):
    """`twin` compiles in silence. With the options in `fault` changed, the marked line fails."""
    assert_quiet(kernel, twin)
    with pytest.raises(CompileError, match=message) as caught:
        compiled(kernel, twin | fault)
    assert (caught.value.file, caught.value.line) == (file, harness.line_of(marker, file))
    assert "PTX ISA" in caught.value.message or "Programming Guide" in caught.value.message
