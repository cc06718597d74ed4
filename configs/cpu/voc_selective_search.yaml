# The shipped `paper` weights, fine-tuned on Selective Search's boxes in a tenth of VOC 2007 trainval.
_BASE_: voc_reranker.yaml
MODEL:
  DEEPBOX:
    INIT_WEIGHTS: paper
PROPOSALS:
  PROPOSER: selective-search
SOLVER:
  MAX_ITER: 80
  BASE_LR: 0.0002
DATASETS:
  TRAIN: ("voc_2007_trainval[:-300:10]",)
  TEST: ("voc_2007_test[::5]",)
OUTPUT_DIR: output/cpu/voc_selective_search
