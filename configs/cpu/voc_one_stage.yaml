# voc_one_scale.yaml without the sliding-window stage.
_BASE_: voc_one_scale.yaml
SOLVER:
  STAGES:
    WINDOWS:
      ITERS: 0
OUTPUT_DIR: output/cpu/voc_one_stage
