# Table 1: DeepBox on warped crops of the top 2048 Edge Boxes, on VOC 2007.
_BASE_: ../reranker/voc_edgebox.yaml
MODEL:
  DEEPBOX:
    KIND: crop-deepbox
SOLVER:
  MAX_ITER: 60000  # of each stage
  REFERENCE_MAX_ITER: 60000
  STAGES:
    WINDOWS:
      ITERS: 60000
      STEPS: (20000, 40000)
    HARD_NEGATIVES:
      ITERS: 60000
      STEPS: (20000, 40000)
OUTPUT_DIR: output/paper/voc_crop
