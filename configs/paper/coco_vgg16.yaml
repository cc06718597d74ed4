# Section 4.5: VGG-16 on crops of the top 2048 Edge Boxes, on COCO 2014.
_BASE_: voc_vgg16.yaml
DATASETS:
  TRAIN: ("coco_2014_train",)
  TEST: ("coco_2014_val[::8]",)  # for the paper's 5000 random images
OUTPUT_DIR: output/paper/coco_vgg16
