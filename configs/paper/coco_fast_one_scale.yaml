# Section 4.7: Fast DeepBox at one scale.
_BASE_: coco_fast.yaml
MODEL:
  DEEPBOX:
    TRAIN_SCALES: (600,)
    TRAIN_MAX_SIZE: 1000
OUTPUT_DIR: output/paper/coco_fast_one_scale
