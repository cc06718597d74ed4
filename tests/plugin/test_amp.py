"""Training with SOLVER.AMP.ENABLED."""

import pytest
import torch
from helpers import NO_DETECTOR, NO_RERANKER, TINY_PLUS_OVERRIDES

from deepbox_d2.plugin.engine import train_loop
from deepbox_d2.plugin.engine.trainers import MixedPrecisionTrainer
from deepbox_d2.plugin.main import prepare

ITERATION_COUNT = 40
LOSS_WINDOW = 8


class CpuAMPTrainer(MixedPrecisionTrainer):
    """The step of `AMPTrainer`, which requires CUDA, with the autocast and the gradient scaler of the CPU."""

    def __init__(self, model, data_loader, optimizer):
        super().__init__(model, data_loader, optimizer, torch.amp.GradScaler("cpu"))

    def run_step(self):
        with torch.autocast("cpu", torch.bfloat16):
            losses = self.model(next(self._data_loader_iter))
        self.optimizer.zero_grad()
        self.grad_scaler.scale(sum(losses.values())).backward()
        self._write_metrics(losses, 0.0)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    yield request.param
    torch.set_autocast_cache_enabled(True)  # training with AMP disables it for the process


@pytest.fixture
def trainers(device, monkeypatch):
    """The AMP trainers that the test creates."""
    instances = []

    def create_trainer(*arguments):
        instances.append((CpuAMPTrainer if device == "cpu" else MixedPrecisionTrainer)(*arguments))
        return instances[-1]

    monkeypatch.setattr(train_loop, "MixedPrecisionTrainer", create_trainer)
    return instances


@pytest.mark.parametrize(
    "overrides",
    [
        [
            *TINY_PLUS_OVERRIDES,
            *NO_DETECTOR,
            *("SOLVER.STAGES.PLUS.ITERS", 600, "SOLVER.STAGES.PLUS.SOLVER.WEIGHT_DECAY", 0.0),
        ],
        [*NO_RERANKER, "MODEL.ROI_HEADS.HARD_EXAMPLES", 16],
    ],
    ids=["plus", "detector"],
)
def test_model_with_hard_example_mining_learns_under_amp(build_config, tmp_path, device, trainers, overrides):
    """Mining runs a head without gradients first. With autocast's weight cache, that head would not be trained."""
    cfg = build_config(
        tmp_path,
        *overrides,
        *("SEED", 0, "MODEL.DEVICE", device, "SOLVER.MAX_ITER", ITERATION_COUNT),
        *("SOLVER.WEIGHT_DECAY", 0.0),  # so that only a gradient can change a parameter
    )
    cfg.SOLVER.AMP.ENABLED = True  # `load_config` rejects this on the CPU
    cfg.DATASETS.TEST = ()
    job = prepare(cfg)
    initial_parameters = {name: parameter.detach().clone() for name, parameter in job.model.named_parameters()}
    job.run()

    (trainer,) = trainers
    for name, parameter in job.model.named_parameters():
        assert parameter.dtype == torch.float32 and parameter.isfinite().all(), name
        assert trainer.optimizer.state[parameter], name  # the optimizer skips a parameter that has no gradient
        # A randomly initialized ResNet multiplies its residual branches by a frozen scale of 0, so they cannot change.
        if ".trunk.network.layer" not in name:
            assert not torch.equal(parameter, initial_parameters[name]), name

    losses = [loss for loss, _ in trainer.storage.history("total_loss").values()]
    assert len(losses) == ITERATION_COUNT
    assert sum(losses[-LOSS_WINDOW:]) < 0.9 * sum(losses[:LOSS_WINDOW])

    trainer_state = torch.load(tmp_path / "model_final.pth", map_location="cpu")["trainer"]
    assert trainer_state["grad_scaler"]["scale"] > 1
