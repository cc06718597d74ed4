# A short run that trains on twelve of VOC's classes, to measure the recall of DeepBox+ on the other eight.
_BASE_: voc_plus.yaml
MODEL:
  DEEPBOX:
    TRAIN_CATEGORIES: aeroplane,bicycle,bird,car,cat,chair,diningtable,dog,horse,person,sofa,train
    PLUS:
      TRAIN_SIZES: (224, 256, 288, 320, 352)
SOLVER:
  MAX_ITER: 2000
DATASETS:
  TRAIN: ("voc_2007_trainval[:-1000]",)
  TEST: ()  # experiments/unseen_class_recall.py evaluates it on the other 1000 images
OUTPUT_DIR: output/cpu/voc_plus_split
