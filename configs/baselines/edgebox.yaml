# COCO without reranking: the detector trains and tests on the top 500 Edge Boxes.
_BASE_: ../deepbox_edgebox.yaml
MODEL:
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals
OUTPUT_DIR: output/baselines/edgebox
