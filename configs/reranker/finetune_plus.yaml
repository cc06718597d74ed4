# The shipped DeepBox+, fine-tuned on your own COCO-format data (DATASETS.CUSTOM).
_BASE_: coco_edgebox.yaml
MODEL:
  DEEPBOX:
    KIND: deepbox-plus
    INIT_WEIGHTS: plus
PROPOSALS:
  POOL_SIZE: 2048
SOLVER:
  MAX_ITER: 1000
  REFERENCE_MAX_ITER: 1000
  CHECKPOINT_PERIOD: 250
  STAGES:
    PLUS:
      ITERS: 1000
      LR_FACTOR: 0.5
OUTPUT_DIR: output/reranker/finetune_plus
