import pytest
from helpers import TINY_PLUS_OVERRIDES, create_custom_dataset_overrides

from deepbox_d2.plugin.main import prepare

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("model_overrides", [[], TINY_PLUS_OVERRIDES], ids=["paper", "plus"])
def test_gpu_training_learns_and_evaluation_matches_cpu(build_config, tmp_path, model_overrides):
    overrides = [
        *create_custom_dataset_overrides("TRAIN", tmp_path / "train", 80, 1),
        *create_custom_dataset_overrides("TEST", tmp_path / "test", 20, 2),
        *model_overrides,
        *("SOLVER.MAX_ITER", 600),
    ]
    (gpu_result,) = prepare(build_config(tmp_path, *overrides, "MODEL.DEVICE", "cuda")).run()
    (cpu_result,) = prepare(build_config(tmp_path, *overrides), eval_only=True).run()
    assert gpu_result["detection"]["AP50"] > 70
    assert gpu_result["detection"]["AP50"] == pytest.approx(cpu_result["detection"]["AP50"], abs=2)
    gpu_auc, cpu_auc = (result["recall"]["after"]["auc@0.7"] for result in (gpu_result, cpu_result))
    assert gpu_auc == pytest.approx(cpu_auc, abs=0.01)
