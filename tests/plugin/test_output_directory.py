"""A run loses no file in OUTPUT_DIR: neither another run's nor the user's."""

import shutil
from pathlib import Path

import pytest
from helpers import NO_DETECTOR

from deepbox_d2.plugin import main as plugin_main
from deepbox_d2.plugin.config.load import load_config
from deepbox_d2.plugin.engine.evaluation_run import EvaluationRun
from deepbox_d2.plugin.engine.training_run import TrainingRun

LOCK_ERROR = "Error: run: another run is training in this directory"


@pytest.fixture(autouse=True)
def write_config(build_config, tmp_path, monkeypatch):
    """Write a.yaml, whose OUTPUT_DIR is "run", and skip the training itself."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugin_main, "_set_up_process", lambda cfg, arguments: None)
    monkeypatch.setattr(TrainingRun, "run", lambda self: [])
    Path("run").mkdir()
    Path("a.yaml").write_text(build_config("run", *NO_DETECTOR).dump())


def run_main(*arguments, config_path="a.yaml"):
    plugin_main.main(["--config-file", config_path, *map(str, arguments)])


@pytest.mark.parametrize("first_options", [(), ("--num-gpus", 2)], ids=["one process", "launcher"])
@pytest.mark.parametrize("second_options", [(), ("--resume",), ("--num-gpus", 2)], ids=["new", "resume", "launcher"])
def test_second_run_in_output_directory_is_rejected(monkeypatch, first_options, second_options):
    def replace_training(function):
        monkeypatch.setattr(TrainingRun, "run", function)
        monkeypatch.setattr(plugin_main, "launch_ranks", function)

    def start_second_run(*arguments):
        replace_training(lambda *arguments: None)
        with pytest.raises(SystemExit, match=LOCK_ERROR):
            run_main(*second_options)

    replace_training(start_second_run)
    run_main(*first_options)
    run_main(*second_options)  # the first run has released the lock


def test_eval_only_runs_during_training(monkeypatch):
    evaluation_runs = []
    monkeypatch.setattr(EvaluationRun, "run", lambda self: evaluation_runs.append(self))
    evaluation_options = "--eval-only", "MODEL.DEEPBOX.WEIGHTS", "weights.safetensors"

    def export_and_evaluate(self):
        self._export_reranker()
        shutil.copy("run/reranker.safetensors", "weights.safetensors")
        run_main(*evaluation_options)

    monkeypatch.setattr(TrainingRun, "run", export_and_evaluate)
    run_main()
    assert len(evaluation_runs) == 1


@pytest.mark.parametrize("config_path", ["run/config.yaml", "derived.yaml", "a.yaml"])
def test_user_written_config_is_not_overwritten(config_path):
    content = b"# My experiment\r\n_BASE_: ../a.yaml\r\n"
    Path("run/config.yaml").write_bytes(content)
    Path("derived.yaml").write_text("_BASE_: run/config.yaml\n")
    for seed in (1, 2):
        run_main("SEED", seed, config_path=config_path)
        assert Path("run/config.yaml").read_bytes() == content
        assert seed == load_config("run/config-2.yaml").SEED
    assert len(list(Path("run").glob("*.yaml"))) == 2


def test_generated_config_is_replaced_until_it_is_edited():
    run_main("SEED", 1)
    run_main("SEED", 2, config_path="run/config.yaml")
    assert [load_config(path).SEED for path in Path("run").glob("*.yaml")] == [2]

    edited_text = Path("run/config.yaml").read_text().replace("SEED: 2", "SEED: 4  # tuned")
    Path("run/config.yaml").write_text(edited_text)
    run_main(config_path="run/config.yaml")
    assert Path("run/config.yaml").read_text() == edited_text


def test_config_copied_from_another_run_is_not_overwritten():
    run_main("OUTPUT_DIR", "other")
    shutil.copy("other/config.yaml", "run")
    run_main("OUTPUT_DIR", "run", config_path="run/config.yaml")
    assert Path("run/config.yaml").read_text() == Path("other/config.yaml").read_text()


@pytest.mark.parametrize("content", ['[{"image_id": 1, "score": 0.5}]', '{"accuracy": 0.9}', "not JSON"])
def test_foreign_results_file_is_rejected_before_pools_are_generated(content):
    Path("run/results.json").write_text(content)
    with pytest.raises(SystemExit, match="Error: run/results.json"):
        run_main("PROPOSALS.CACHE_DIR", "cache")
    assert Path("run/results.json").read_text() == content and not Path("cache").exists()
