# COCO: MCG, Fast DeepBox, the top 500, Fast R-CNN VGG-16. Each 2017 split needs both of MCG's 2014 directories.
_BASE_: base.yaml
PROPOSALS:
  PROPOSER: mcg
DATASETS:
  PROPOSAL_FORMAT: mcg
  PROPOSAL_FILES_TRAIN:
  - ["$DETECTRON2_DATASETS/proposals/MCG-COCO-train2014-boxes", "$DETECTRON2_DATASETS/proposals/MCG-COCO-val2014-boxes"]
  PROPOSAL_FILES_TEST:
  - ["$DETECTRON2_DATASETS/proposals/MCG-COCO-train2014-boxes", "$DETECTRON2_DATASETS/proposals/MCG-COCO-val2014-boxes"]
OUTPUT_DIR: output/deepbox_mcg
