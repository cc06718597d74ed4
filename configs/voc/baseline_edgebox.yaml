# VOC 2007 without reranking, on the top 500 Edge Boxes.
_BASE_: deepbox_edgebox.yaml
MODEL:
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals
OUTPUT_DIR: output/voc/baseline_edgebox
