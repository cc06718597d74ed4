# COCO without reranking, on 2000 Selective Search boxes.
_BASE_: selective_search.yaml
PROPOSALS:
  TOP_K: 2000
OUTPUT_DIR: output/baselines/selective_search_2000
