# COCO: Edge Boxes, DeepBox+, the top 500, Fast R-CNN VGG-16.
_BASE_: deepbox_edgebox.yaml
MODEL:
  DEEPBOX:
    KIND: deepbox-plus
PROPOSALS:
  POOL_SIZE: 2048
OUTPUT_DIR: output/deepbox_plus_edgebox
