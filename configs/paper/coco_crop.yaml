# Section 4.2: DeepBox on warped crops of all Edge Boxes, on COCO 2014.
_BASE_: voc_crop.yaml
PROPOSALS:
  POOL_SIZE: 0  # all
DATASETS:
  TRAIN: ("coco_2014_train",)
  TEST: ("coco_2014_val",)
OUTPUT_DIR: output/paper/coco_crop
