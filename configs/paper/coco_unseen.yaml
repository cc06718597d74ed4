# Section 4.4: trained on the 36 categories that COCO shares with ImageNet, and tested on the other 44.
_BASE_: coco_crop.yaml
MODEL:
  DEEPBOX:
    TRAIN_CATEGORIES: imagenet
TEST:
  UNSEEN_ONLY: True
OUTPUT_DIR: output/paper/coco_unseen
