# COCO without reranking, on MCG's top 500.
_BASE_: ../deepbox_mcg.yaml
MODEL:
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals
OUTPUT_DIR: output/baselines/mcg
