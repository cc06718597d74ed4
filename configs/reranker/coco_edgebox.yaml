# COCO: Fast DeepBox alone, on Edge Boxes.
_BASE_: ../deepbox_edgebox.yaml
MODEL:
  META_ARCHITECTURE: DeepBoxProposalNetwork
SOLVER:
  MAX_ITER: 120000  # of each stage
  REFERENCE_MAX_ITER: 120000
OUTPUT_DIR: output/reranker/coco_edgebox
