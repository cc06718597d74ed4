# The shipped `paper` weights: the paper's network, initialized from the shipped convolutions, with a CPU schedule.
_BASE_: ../reranker/voc_edgebox.yaml
MODEL:
  DEEPBOX:
    FREEZE_CONV1: True
    TRAIN_SCALES: (500,)
    TRAIN_MAX_SIZE: 850
    SCALE_JITTER: 1.25
    RANDOM_FLIP: True
    BATCH_SIZE_PER_IMAGE: 128
    DROPOUT: 0.25
SOLVER:
  OPTIMIZER: MUON
  IMS_PER_BATCH: 16
  BASE_LR: 0.0015
  BIAS_LR_FACTOR: 1.0
  WEIGHT_DECAY: 0.4
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  MAX_ITER: 2400
  REFERENCE_MAX_ITER: 2400
  CHECKPOINT_PERIOD: 400
  STAGES:
    WINDOWS:
      ITERS: 0
    HARD_NEGATIVES:
      ITERS: 0
    RANKING:
      ITERS: 2400
DATASETS:
  TRAIN: ("voc_2007_trainval[:-300]",)
  TEST: ("voc_2007_trainval[-300:]",)
DATALOADER:
  NUM_WORKERS: 0
OUTPUT_DIR: output/cpu/voc_reranker
