# The shipped `plus` weights: DeepBox+ alone, on VOC 2007 trainval except 300 held-out images.
_BASE_: ../reranker/voc_edgebox.yaml
MODEL:
  DEEPBOX:
    KIND: deepbox-plus
SOLVER:
  MAX_ITER: 8000
  REFERENCE_MAX_ITER: 8000
  CHECKPOINT_PERIOD: 250
  STAGES:
    PLUS:
      ITERS: 8000
DATASETS:
  TRAIN: ("voc_2007_trainval[:-300]",)
  TEST: ("voc_2007_trainval[-300:]",)
DATALOADER:
  NUM_WORKERS: 0
OUTPUT_DIR: output/cpu/voc_plus
