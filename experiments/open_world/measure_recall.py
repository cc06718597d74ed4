"""Print AR@100 on every test split, for proposers, weights and teachers. Proposals are cached, so a rerun resumes."""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from splits import WILD_DOMAINS, read_splits
from tabulate import tabulate
from teacher_labels import TeacherLabels

from deepbox_d2 import DeepBox, Proposals
from deepbox_d2.annotations import Annotations
from deepbox_d2.annotations.categories import select_classes
from deepbox_d2.metrics.recall import measure_recall
from deepbox_d2.pipeline.cache import compute_images_key, generate_cached_pool, generate_store, get_cache_path
from deepbox_d2.pipeline.pool_sources import ProposerPoolSource, StoredPoolSource
from deepbox_d2.pipeline.ranking import DEFAULT_TOP_K, ProposalPipeline
from deepbox_d2.proposals.store import open_store
from deepbox_d2.proposals.types import ProposalSet
from deepbox_d2.proposers import LearnedProposer, build_proposer
from deepbox_d2.weights import fingerprint_weights

_TEACHERS = ("detr", "sam")
_SUBSET_STRIDES = {"coco": 10, "voc": 25} | dict.fromkeys(WILD_DOMAINS, 3)  # the teachers are too slow for all images


def compute_proposals(dataset: Annotations, proposer_name: str, model_name: str) -> ProposalSet:
    """Return what `deepbox propose --proposer PROPOSER --model MODEL` writes."""
    proposer = build_proposer(proposer_name)
    pools = None if isinstance(proposer, LearnedProposer) else open_store(generate_cached_pool(proposer, dataset, None))
    if pools is not None and model_name == "none":
        return pools
    network = DeepBox.load(model_name).network
    cache_key = [proposer.get_metadata(), fingerprint_weights(model_name), network.get_inference_settings()]
    path = get_cache_path(None, "ranked", [*cache_key, compute_images_key(dataset)])
    pipeline = ProposalPipeline(network=network, pool_size=proposer.default_pool_size, top_k=DEFAULT_TOP_K)
    pool_source = ProposerPoolSource(proposer) if pools is None else StoredPoolSource(pools)
    generate_store(path, pipeline, pool_source, dataset, {"top_k": DEFAULT_TOP_K})
    return open_store(path)


def read_teacher_proposals(dataset: Annotations, teacher_name: str, label_directory: Path) -> ProposalSet:
    """Return all boxes that label_images.py stored for one teacher, in its order."""

    def read_boxes(index: int) -> Proposals:
        labels = TeacherLabels(**np.load(label_directory / f"{dataset.image_paths[index].stem}.jpg.npz"))
        return Proposals.create_sorted(getattr(labels, teacher_name)[:, :4])

    return ProposalSet(dataset.images, read_boxes)


def measure_average_recall(proposals: ProposalSet, dataset: Annotations, classes: Sequence[int] | None = None) -> float:
    """Return AR@100."""
    return measure_recall(proposals, dataset, classes).compute_metrics()["ar@100"]


def read_test_splits(use_subset: bool) -> dict[str, Annotations]:
    """Return the test splits, or the subset on which the teachers are measured."""
    splits = read_splits(is_test=True)
    return {name: dataset[:: _SUBSET_STRIDES[name] if use_subset else 1] for name, dataset in splits.items()}


@click.group(help=__doc__)
def main() -> None: ...


@main.command()
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
def link_subset(output_directory: Path) -> None:
    """Link the subset's images into a directory, for label_images.py."""
    for name, dataset in read_test_splits(use_subset=True).items():
        (output_directory / name).mkdir(parents=True, exist_ok=True)
        for path in dataset.image_paths:
            link_path = output_directory / name / f"{path.stem}.jpg"
            link_path.unlink(missing_ok=True)
            link_path.symlink_to(path.resolve())


@main.command()
@click.argument("methods", nargs=-1, required=True)
@click.option(
    "--subset-labels", type=click.Path(exists=True, path_type=Path), help="Use the subset, with these labels."
)
def measure(methods: tuple[str, ...], subset_labels: Path | None) -> None:
    """Measure each of METHODS: PROPOSER:MODEL, such as edgeboxes:plus or edgeboxes:none; or detr or sam."""
    splits = read_test_splits(use_subset=subset_labels is not None)
    rows = []
    for method in methods:
        row: dict[str, object] = {"method": method}
        wild_recalls = []
        for name, dataset in splits.items():
            if method in _TEACHERS and subset_labels:
                proposals = read_teacher_proposals(dataset, method, subset_labels / name)
            else:
                proposals = compute_proposals(dataset, *method.split(":", 1))
            row[name] = recall = measure_average_recall(proposals, dataset)
            if name == "coco":
                row["coco, not in voc"] = measure_average_recall(
                    proposals, dataset, select_classes(dataset, None, "voc")
                )
            if name in WILD_DOMAINS:
                wild_recalls.append(recall)
        rows.append({**row, "wild mean": np.mean(wild_recalls)})
    print("Images:", ", ".join(f"{name} {len(dataset.images)}" for name, dataset in splits.items()))
    print(tabulate(rows, "keys", "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
