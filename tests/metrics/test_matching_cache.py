import subprocess
import sys

from helpers import ROOT

# Without locators, Numba raises the same error as when no cache directory is writable.
SCRIPT = """
from numba.core.caching import CacheImpl
CacheImpl._locator_classes = []
import deepbox_d2.metrics.matching
"""


def test_matching_kernels_import_without_writable_cache():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, cwd=ROOT)


def test_only_compile_kernel_uses_numba_cache():
    paths = [path for path in (ROOT / "deepbox_d2").rglob("*.py") if "cache=True" in path.read_text("utf-8")]
    assert [path.name for path in paths] == ["jit.py"]
