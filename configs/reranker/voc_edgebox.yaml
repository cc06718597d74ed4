# VOC 2007: Fast DeepBox alone, on the top 2048 Edge Boxes.
_BASE_: ../voc/deepbox_edgebox.yaml
MODEL:
  META_ARCHITECTURE: DeepBoxProposalNetwork
SOLVER:
  MAX_ITER: 120000  # of each stage
  REFERENCE_MAX_ITER: 120000
OUTPUT_DIR: output/reranker/voc_edgebox
