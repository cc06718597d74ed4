# COCO without reranking, on 2000 Edge Boxes.
_BASE_: edgebox.yaml
PROPOSALS:
  TOP_K: 2000
OUTPUT_DIR: output/baselines/edgebox_2000
