# COCO: Selective Search, Fast DeepBox, the top 500, Fast R-CNN VGG-16.
_BASE_: base.yaml
PROPOSALS:
  PROPOSER: selective-search
OUTPUT_DIR: output/deepbox_selective_search
