# Fast R-CNN VGG-16 for training on a CPU. It samples from the full pool, so it is not biased toward any ranking.
_BASE_: ../voc/baseline_edgebox.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 5
  VGG:
    DROPOUT: 0.2
    FC6_RANK: 1024
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 128
    IOU_THRESHOLDS: [0.5]
    IOU_LABELS: [0, 1]
    SCORE_THRESH_TEST: 0.005
  ROI_BOX_HEAD:
    SMOOTH_L1_BETA: 0.0
PROPOSALS:
  TOP_K: 2048  # the full pool of a reranker
INPUT:
  MIN_SIZE_TRAIN: (416,)
  MAX_SIZE_TRAIN: 560
  MIN_SIZE_TEST: 416
  MAX_SIZE_TEST: 560
SOLVER:
  OPTIMIZER: ADAMW
  IMS_PER_BATCH: 4
  BASE_LR: 0.00015
  BIAS_LR_FACTOR: 1.0
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 50
  MAX_ITER: 1600
  REFERENCE_MAX_ITER: 1600
  CHECKPOINT_PERIOD: 300
DATASETS:
  TEST: ()  # evaluate it with `deepbox sweep`
DATALOADER:
  NUM_WORKERS: 0
OUTPUT_DIR: output/cpu/voc_fast_rcnn
