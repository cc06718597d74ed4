import shutil

import pytest
from click.testing import CliRunner

from deepbox_d2.cli import main


@pytest.fixture
def run_deepbox(tmp_path, synthetic_dataset, monkeypatch):
    """A function that runs a command in a directory with images/ and annotations.json, and returns its output."""
    shutil.copytree(synthetic_dataset.image_root, tmp_path / "images")
    shutil.copy(synthetic_dataset.source, tmp_path / "annotations.json")
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, *extra_arguments, exit_code=0):
        arguments = [*command_line.split(), *map(str, extra_arguments)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run_command
