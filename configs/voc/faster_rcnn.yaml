# VOC 2007: Faster R-CNN VGG-16, on Detectron2's RPN, trained jointly.
_BASE_: ../baselines/faster_rcnn.yaml
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[128, 256, 512]]
DATASETS:
  TRAIN: ("voc_2007_trainval",)
  TEST: ("voc_2007_test",)
SOLVER:
  MAX_ITER: 40000
  REFERENCE_MAX_ITER: 40000
  STAGES:
    DETECTOR:
      STEPS: (30000,)
OUTPUT_DIR: output/voc/faster_rcnn
