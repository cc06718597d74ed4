# Section 4.8: Fast DeepBox, the top 500 and Fast R-CNN VGG-16, on COCO 2014.
_BASE_: ../deepbox_edgebox.yaml
DATASETS:
  TRAIN: ("coco_2014_train",)
  TEST: ("coco_2014_val",)
OUTPUT_DIR: output/paper/coco_detection
