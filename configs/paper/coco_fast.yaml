# Section 4.7: Fast DeepBox at three scales, on COCO 2014.
_BASE_: ../reranker/coco_edgebox.yaml
DATASETS:
  TRAIN: ("coco_2014_train",)
  TEST: ("coco_2014_val",)
OUTPUT_DIR: output/paper/coco_fast
