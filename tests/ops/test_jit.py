"""Kernel caching in a read-only installation. A file at the cache directory's path blocks writes even for root."""

import os
import subprocess
import sys

import pytest

MODULE_SOURCE = """
from deepbox_d2.ops.jit import compile_kernel
@compile_kernel()
def double_value(value):
    return 2 * value
print(double_value(21), len(double_value.stats.cache_hits))
"""


@pytest.mark.parametrize(("home_is_writable", "expected_cache_hits"), [(True, 1), (False, 0)])
def test_compile_kernel_falls_back_to_user_cache_or_none(tmp_path, home_is_writable, expected_cache_hits):
    module_path, home_path = tmp_path / "module.py", tmp_path / "home"
    module_path.write_text(MODULE_SOURCE)
    (tmp_path / "__pycache__").touch()
    if home_is_writable:
        home_path.mkdir()
    else:
        home_path.touch()
    environment = {**os.environ, "HOME": str(home_path), "XDG_CACHE_HOME": str(home_path), "NUMBA_CACHE_DIR": ""}
    outputs = [subprocess.check_output([sys.executable, module_path], env=environment, text=True) for _ in range(2)]
    assert outputs == ["42 0\n", f"42 {expected_cache_hits}\n"]
