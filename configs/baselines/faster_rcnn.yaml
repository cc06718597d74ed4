# COCO: Faster R-CNN VGG-16, on Detectron2's RPN, trained jointly.
_BASE_: edgebox.yaml
MODEL:
  LOAD_PROPOSALS: False
  PROPOSAL_GENERATOR:
    NAME: RPN
  ANCHOR_GENERATOR:
    SIZES: [[64, 128, 256, 512]]
    ASPECT_RATIOS: [[0.5, 1.0, 2.0]]
  RPN:
    IN_FEATURES: [conv5_3]
    POST_NMS_TOPK_TEST: 2000  # these are exported, and the detector gets the first TOP_K
  ROI_HEADS:
    IOU_THRESHOLDS: [0.5]
    IOU_LABELS: [0, 1]
PROPOSALS:
  TOP_K: 300
OUTPUT_DIR: output/baselines/faster_rcnn
