import pytest
import torch

from deepbox_d2.ops.threads import run_parallel_chunks, set_cpu_limit


@pytest.mark.parametrize(("cpu_limit", "expected"), [(4, [(0, 128)]), (5, [(0, 64), (64, 128)])])
def test_run_parallel_chunks_uses_only_idle_cpus_within_limit(monkeypatch, cpu_limit, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    chunks = []
    set_cpu_limit(cpu_limit)
    try:
        run_parallel_chunks(lambda start, stop: chunks.append((start, stop)), 128)
    finally:
        set_cpu_limit(None)
    assert sorted(chunks) == expected
