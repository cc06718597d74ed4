import re
from datetime import timedelta

import pytest
import torch.distributed as dist
from helpers import ROOT

from deepbox_d2 import distributed


def test_collectives_work_without_process_group():
    assert distributed.broadcast_object("a") == "a"
    assert distributed.gather_objects("a") == distributed.all_gather_objects("a") == ["a"]


@pytest.mark.parametrize(
    ("function_name", "collective_name"),
    [
        ("broadcast_object", "broadcast_object_list"),
        ("gather_objects", "gather_object"),
        ("all_gather_objects", "all_gather_object"),
    ],
)
def test_objects_use_gloo_group_with_long_timeout_under_nccl(monkeypatch, function_name, collective_name):
    groups = []
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(dist, "get_backend", lambda: "nccl")
    monkeypatch.setattr(dist, "new_group", dict)
    monkeypatch.setattr(dist, collective_name, lambda *arguments, group=None: groups.append(group))
    for _ in range(2):
        getattr(distributed, function_name)("a")
    assert groups[0] == {"backend": "gloo", "timeout": timedelta(days=7)} and groups[1] is groups[0]
    distributed._create_gloo_group.cache_clear()


def test_package_does_not_use_gloo_group_of_detectron2():
    """That group times out after 30 minutes. A `TrainingSampler` without a seed uses it too."""
    pattern = re.compile(r"comm\.(gather|all_gather|shared_random_seed)\(|TrainingSampler\((?!.*seed)")
    paths = (ROOT / "deepbox_d2").rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text(encoding="utf-8"))] == []
