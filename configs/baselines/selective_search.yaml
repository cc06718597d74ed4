# COCO without reranking, on Selective Search's top 500.
_BASE_: ../deepbox_selective_search.yaml
MODEL:
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals
OUTPUT_DIR: output/baselines/selective_search
