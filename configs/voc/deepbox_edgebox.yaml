# VOC 2007: the top 2048 Edge Boxes, Fast DeepBox, the top 500, Fast R-CNN VGG-16.
_BASE_: ../deepbox_edgebox.yaml
PROPOSALS:
  POOL_SIZE: 2048
DATASETS:
  TRAIN: ("voc_2007_trainval",)
  TEST: ("voc_2007_test",)
SOLVER:
  MAX_ITER: 40000
  REFERENCE_MAX_ITER: 40000
  STAGES:
    DETECTOR:
      STEPS: (30000,)
OUTPUT_DIR: output/voc/deepbox_edgebox
