"""Compiling kernels under numba's debugging variables, and whose machine code is loaded."""

import os

import pytest

from tab_models.compiled import kernel_cache

SCRIPT = """
    import numba, numpy as np
    from tab_bench.abx.kernels import KERNELS
    means = np.zeros((1, 1))
    KERNELS.call("pooling.weighted_means", np.array([[1.0], [3.0]]), np.array([0]), np.array([2]), np.ones(2), means)
    print(means.item(), numba.config.BOUNDSCHECK, numba.config.DISABLE_JIT)
"""


def test_numbas_debugging_variables_break_no_kernel_and_stay_set(bench):
    env = {"NUMBA_CACHE_DIR": "cache", "NUMBA_BOUNDSCHECK": "1", "NUMBA_DISABLE_JIT": "1"}
    done = bench.python(bench.write("script.py", SCRIPT), env=env)
    assert (done.stdout, "Compiling" in done.stderr) == ("2.0 1 1\n", True)


@pytest.fixture
def kernel_file(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert kernel_cache.save("sum", b"code")
    assert kernel_cache.load("sum") == b"code"
    return tmp_path / "tab_bench/sum.kernel"


def test_another_users_code_is_not_loaded(kernel_file, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: kernel_file.stat().st_uid + 1)
    assert kernel_cache.load("sum") is None


@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_code_that_others_can_write_is_replaced(kernel_file, mode):
    kernel_file.chmod(mode)
    assert kernel_cache.load("sum") is None
    assert kernel_cache.save("sum", b"new")
    assert kernel_cache.load("sum") == b"new"


def test_code_under_another_kernels_name_is_not_loaded(kernel_file):
    kernel_file.rename(kernel_file.with_name("product.kernel"))
    assert kernel_cache.load("product") is None
