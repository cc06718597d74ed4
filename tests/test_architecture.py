"""Imports follow the layer order of docs/architecture.md."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from helpers import ROOT

LAYERS = [
    ["errors", "records"],
    ["files", "distributed"],
    ["images", "synthetic_dataset", "weights", "ops"],
    ["proposals"],
    ["annotations", "proposers"],
    ["metrics", "models"],
    ["training", "report"],
    ["pipeline"],
    ["plugin"],
    ["cli"],
    ["__init__", "__main__"],
]
LAYER_INDICES = {package: index for index, packages in enumerate(LAYERS) for package in packages}
EXCLUSIVE_IMPORTERS = {"detectron2": "plugin", "click": "cli"}
SOURCE_FILES = sorted(path.relative_to(ROOT) for path in (ROOT / "deepbox_d2").rglob("*.py"))


def list_imports(file):
    """Return every dotted name that `file` imports, including imports inside functions."""
    names = []
    for node in ast.walk(ast.parse((ROOT / file).read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(file.parts[:-1]))
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


@pytest.mark.parametrize("file", SOURCE_FILES, ids=str)
def test_module_imports_only_from_lower_layers(file):
    package = file.parts[1].removesuffix(".py")
    imports = [name.split(".") for name in list_imports(file)]
    imported_packages = {parts[1] for parts in imports if parts[0] == "deepbox_d2"} - {package}
    assert [name for name in imported_packages if LAYER_INDICES[name] >= LAYER_INDICES[package]] == []

    imported_libraries = {parts[0] for parts in imports}
    for library, importer in EXCLUSIVE_IMPORTERS.items():
        assert package == importer or library not in imported_libraries


def test_import_graph_has_no_cycles():
    files_by_module = {
        ".".join(file.with_suffix("").parts): file for file in SOURCE_FILES if file.name != "__init__.py"
    }
    graph = {}
    for module, file in files_by_module.items():
        names = list_imports(file)
        parent_names = [name.rpartition(".")[0] for name in names]
        graph[module] = {*names, *parent_names} & files_by_module.keys()
    assert len(list(TopologicalSorter(graph).static_order())) == len(files_by_module)
