# Fast DeepBox with the paper's samplers, loss and scales, on a schedule of a few minutes.
_BASE_: ../reranker/voc_edgebox.yaml
MODEL:
  DEEPBOX:
    FREEZE_CONV1: True
SOLVER:
  MAX_ITER: 800  # of each stage
DATASETS:
  TEST: ("voc_2007_test[::5]",)
DATALOADER:
  NUM_WORKERS: 0
OUTPUT_DIR: output/cpu/voc_three_scales
