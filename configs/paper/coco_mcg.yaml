# Table 2: the weights of coco_crop.yaml, fine-tuned on the top 2048 of MCG.
_BASE_: coco_selective_search.yaml
PROPOSALS:
  PROPOSER: mcg
DATASETS:
  PROPOSAL_FORMAT: mcg
  PROPOSAL_FILES_TRAIN: ("$DETECTRON2_DATASETS/proposals/MCG-COCO-train2014-boxes",)
  PROPOSAL_FILES_TEST: ("$DETECTRON2_DATASETS/proposals/MCG-COCO-val2014-boxes",)
OUTPUT_DIR: output/paper/coco_mcg
