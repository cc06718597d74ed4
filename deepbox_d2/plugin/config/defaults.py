"""The config keys that the plugin adds. Each reranker kind adds its own keys in `modeling/rerankers/`."""

from detectron2.config import CfgNode as CN

from ...images import DEFAULT_MAX_SIZE
from ...proposers import EdgeBoxes, Grid, SelectiveSearch, SlidingWindows
from ..modeling.reranker_registry import get_reranker_specs

DETECTOR_STAGE = "DETECTOR"  # the detector's key in SOLVER.STAGES
CHECKSUMS_KEY = "VALUE_CHECKSUMS"  # in a dumped config, it shows which values were edited afterwards


def add_deepbox_config(cfg: CN) -> None:
    """Add the plugin's keys, with the paper's values as defaults. Call it before merging a config file.

    Args:
        cfg: Detectron2's default config. It is modified in place.
    """
    cfg[CHECKSUMS_KEY] = ""
    _add_proposal_keys(cfg)
    _add_dataset_keys(cfg)
    _add_detector_keys(cfg)
    _add_solver_keys(cfg)
    _add_reranker_keys(cfg)


def _add_proposal_keys(cfg: CN) -> None:
    cfg.PROPOSALS = CN()
    cfg.PROPOSALS.PROPOSER = "edgeboxes"
    cfg.PROPOSALS.POOL_SIZE = 0  # boxes reranked per image; 0 means all
    cfg.PROPOSALS.TOP_K = 500  # boxes passed to the detector per image
    cfg.PROPOSALS.REFINE = True  # apply box regression, if the reranker has it
    cfg.PROPOSALS.MAX_SIZE = DEFAULT_MAX_SIZE
    cfg.PROPOSALS.CACHE_DIR = ""
    cfg.PROPOSALS.EDGEBOXES = _create_proposer_node(
        EdgeBoxes, "edge_model", "alpha", "beta", "min_score", "min_box_area", "max_boxes"
    )
    cfg.PROPOSALS.SELECTIVE_SEARCH = _create_proposer_node(SelectiveSearch, "quality", "min_side", "seed")
    cfg.PROPOSALS.SLIDING_WINDOWS = _create_proposer_node(SlidingWindows, "alpha", "aspect_ratios", "min_box_area")
    cfg.PROPOSALS.GRID = _create_proposer_node(Grid, "max_boxes")


def _create_proposer_node(proposer_class: type, *field_names: str) -> CN:
    """Return a node with an uppercase key for each field, set to the field's default."""
    return CN({name.upper(): getattr(proposer_class, name) for name in field_names})


def _add_dataset_keys(cfg: CN) -> None:
    cfg.DATASETS.PROPOSAL_FORMAT = ""
    cfg.DATASETS.PROPOSAL_IDS_TRAIN = ()
    cfg.DATASETS.PROPOSAL_IDS_TEST = ()
    cfg.DATASETS.CUSTOM = CN({"TRAIN_JSON": "", "TRAIN_IMAGES": "", "TEST_JSON": "", "TEST_IMAGES": ""})
    cfg.TEST.UNSEEN_ONLY = False  # compute recall only on classes that the reranker was not trained on


def _add_detector_keys(cfg: CN) -> None:
    cfg.MODEL.INIT_WEIGHTS = ""  # a checkpoint that initializes the detector; it overrides VGG.INIT_WEIGHTS
    cfg.MODEL.ROI_HEADS.HARD_EXAMPLES = 0  # sampled boxes per image that contribute to the loss; 0 means all
    cfg.MODEL.VGG = CN()
    cfg.MODEL.VGG.INIT_WEIGHTS = "vgg16.tv_in1k"
    cfg.MODEL.VGG.CHANNELS = (64, 128, 256, 512, 512)
    cfg.MODEL.VGG.DROPOUT = 0.5
    cfg.MODEL.VGG.FC6_RANK = 0  # the rank of fc6's truncated SVD; 0 disables the factorization
    cfg.MODEL.RCNN = CN({"CROP_SIZE": 224, "CONTEXT": 16})


def _add_solver_keys(cfg: CN) -> None:
    cfg.SOLVER.OPTIMIZER = "SGD"
    cfg.SOLVER.MAX_CHECKPOINTS = 5  # checkpoints kept on disk; 0 means all
    cfg.SOLVER.REFERENCE_MAX_ITER = 240_000  # STAGES are scaled by MAX_ITER / REFERENCE_MAX_ITER
    cfg.SOLVER.STAGES = CN()
    cfg.SOLVER.STAGES[DETECTOR_STAGE] = CN({"STEPS": (160_000,), "LR_FACTOR": 1.0})


def _add_reranker_keys(cfg: CN) -> None:
    cfg.MODEL.DEEPBOX = CN()
    cfg.MODEL.DEEPBOX.KIND = "fast-deepbox"
    cfg.MODEL.DEEPBOX.WEIGHTS = ""  # a trained reranker, which stays frozen
    cfg.MODEL.DEEPBOX.INIT_WEIGHTS = ""  # a reranker that initializes training
    cfg.MODEL.DEEPBOX.TRAIN_CATEGORIES = ""  # comma-separated class names; other classes count as unlabeled
    for spec in get_reranker_specs():
        spec.add_config(cfg)
        for stage in spec.stages:
            cfg.SOLVER.STAGES[stage.name] = CN(stage.default_schedule)
