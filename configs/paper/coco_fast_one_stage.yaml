# Section 4.7: Fast DeepBox at one scale and without the sliding-window stage.
_BASE_: coco_fast_one_scale.yaml
SOLVER:
  STAGES:
    WINDOWS:
      ITERS: 0
OUTPUT_DIR: output/paper/coco_fast_one_stage
