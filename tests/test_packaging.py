import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import CONFIGS, ROOT
from packaging.requirements import Requirement

IMPORT_CHECK_SCRIPT = """
import deepbox_d2
from deepbox_d2.plugin.config.load import load_config
print(deepbox_d2.__file__, load_config("voc/rcnn.yaml").MODEL.META_ARCHITECTURE, deepbox_d2.DeepBox.load().card["kind"])
"""


def test_package_from_checkout_without_symbolic_links_includes_configs_and_weights(tmp_path):
    source_directory, site_directory = tmp_path / "source", tmp_path / "site"
    for name in ("deepbox_d2", "configs"):
        shutil.copytree(
            ROOT / name, source_directory / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    link_path = source_directory / "deepbox_d2/configs"
    link_path.unlink()
    link_path.write_text("../configs")  # as Git checks it out with core.symlinks=false
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source_directory)
    pip_options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site_directory]
    subprocess.check_output([sys.executable, "-m", "pip", "install", *pip_options, source_directory])
    shutil.rmtree(source_directory)

    assert len([*site_directory.glob("deepbox_d2/configs/**/*.yaml")]) == len([*CONFIGS.rglob("*.yaml")])
    environment = {**os.environ, "PYTHONPATH": str(site_directory)}
    output = subprocess.check_output(
        [sys.executable, "-c", IMPORT_CHECK_SCRIPT], cwd=tmp_path, env=environment, text=True
    )
    assert output == f"{site_directory}/deepbox_d2/__init__.py CropRCNN deepbox-plus\n"


def read_requirements():
    (list_text,) = re.findall(r"^REQUIREMENTS = \[(.*?)^\]", (ROOT / "setup.py").read_text(), re.DOTALL | re.MULTILINE)
    requirements = map(Requirement, re.findall(r'"(.+?)"', list_text))
    return {requirement.name: requirement.specifier for requirement in requirements}


@pytest.mark.parametrize(("name", "version"), [("torch", "2.4.1"), ("click", "8.2.1"), ("pillow", "10.4.0")])
def test_requirements_exclude_incompatible_version(name, version):
    assert version not in read_requirements()[name]


def test_every_requirement_has_lower_bound():
    """`make test-lowest` installs only the requirements that have one."""
    assert [name for name, specifier in read_requirements().items() if not str(specifier).startswith(">=")] == []
