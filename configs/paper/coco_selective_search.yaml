# Table 2: the weights of coco_crop.yaml, fine-tuned on the top 2048 of Selective Search.
_BASE_: voc_crop.yaml
MODEL:
  DEEPBOX:
    INIT_WEIGHTS: output/paper/coco_crop/reranker.safetensors
PROPOSALS:
  PROPOSER: selective-search
SOLVER:
  STAGES:
    WINDOWS:
      ITERS: 0
DATASETS:
  TRAIN: ("coco_2014_train",)
  TEST: ("coco_2014_val[::8]",)  # for the paper's 5000 random images
OUTPUT_DIR: output/paper/coco_selective_search
