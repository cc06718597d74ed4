# A short run of voc_reranker.yaml that trains on twelve of VOC's classes, and is tested on the other eight.
_BASE_: voc_reranker.yaml
MODEL:
  DEEPBOX:
    TRAIN_CATEGORIES: aeroplane,bicycle,bird,car,cat,chair,diningtable,dog,horse,person,sofa,train
SOLVER:
  MAX_ITER: 200
TEST:
  UNSEEN_ONLY: True
DATASETS:
  TEST: ("voc_2007_test[::5]",)
OUTPUT_DIR: output/cpu/voc_unseen
