# voc_three_scales.yaml at one scale.
_BASE_: voc_three_scales.yaml
MODEL:
  DEEPBOX:
    TRAIN_SCALES: (600,)
    TRAIN_MAX_SIZE: 1000
OUTPUT_DIR: output/cpu/voc_one_scale
