# COCO: Edge Boxes, Fast DeepBox, the top 500, Fast R-CNN VGG-16.
_BASE_: base.yaml
PROPOSALS:
  PROPOSER: edgeboxes
OUTPUT_DIR: output/deepbox_edgebox
