# Faster R-CNN with voc_fast_rcnn.yaml's settings, half the batch size, and anchors from `tools/fit_anchors.py --sizes 4`.
_BASE_: voc_fast_rcnn.yaml
MODEL:
  LOAD_PROPOSALS: False
  PROPOSAL_GENERATOR:
    NAME: RPN
  ANCHOR_GENERATOR:
    SIZES: [[29.2, 67.4, 144.4, 303.3]]
    ASPECT_RATIOS: [[0.534, 1.161, 2.483]]
  RPN:
    IN_FEATURES: [conv5_3]
    POST_NMS_TOPK_TEST: 2000  # these are exported, and the detector gets the first TOP_K
    PRE_NMS_TOPK_TRAIN: 1500
    POST_NMS_TOPK_TRAIN: 500
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 64
PROPOSALS:
  TOP_K: 300
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.0002
DATASETS:
  TEST: ("voc_2007_test[::5]",)
OUTPUT_DIR: output/cpu/voc_faster_rcnn
