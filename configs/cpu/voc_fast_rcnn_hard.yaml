# voc_fast_rcnn.yaml's detector, fine-tuned on hard examples, at a larger scale and with conv5 unfrozen.
_BASE_: voc_fast_rcnn.yaml
MODEL:
  INIT_WEIGHTS: output/cpu/voc_fast_rcnn/model_final.pth
  BACKBONE:
    FREEZE_AT: 4
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 768
    POSITIVE_FRACTION: 0.03125  # 24 boxes
    HARD_EXAMPLES: 96
INPUT:
  MIN_SIZE_TRAIN: (512,)
  MAX_SIZE_TRAIN: 688
  MIN_SIZE_TEST: 512
  MAX_SIZE_TEST: 688
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.00006
  MAX_ITER: 2800
  REFERENCE_MAX_ITER: 2800
OUTPUT_DIR: output/cpu/voc_fast_rcnn_hard
