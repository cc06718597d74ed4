# Variables and proposal pools that the experiments share. Run make from the repository root.
# Intermediate files are in $(RUNS), and an interrupted target resumes when it is run again.

EDGE_WEIGHTS := deepbox_d2/weights/edges.safetensors
PAPER_WEIGHTS := deepbox_d2/weights/paper.safetensors
PLUS_WEIGHTS := deepbox_d2/weights/plus.safetensors

# Batches have many shapes. Caching a kernel for each shape makes training faster on a CPU.
CPU_TRAINING_ENV := KMP_BLOCKTIME=3 ONEDNN_PRIMITIVE_CACHE_CAPACITY=20000 LRU_CACHE_CAPACITY=20000
TRAIN := $(CPU_TRAINING_ENV) $(BIN)/python tools/train_net.py --config-file

# Config overrides that use a rule's first prerequisite as the training pool, and its first or second as the test pool.
TRAIN_POOL_OVERRIDE = DATASETS.PROPOSAL_FILES_TRAIN '("$<",)'
SINGLE_POOL_OVERRIDES = $(TRAIN_POOL_OVERRIDE) DATASETS.PROPOSAL_FILES_TEST '("$<",)'
TRAIN_TEST_POOL_OVERRIDES = $(TRAIN_POOL_OVERRIDE) DATASETS.PROPOSAL_FILES_TEST '("$(word 2,$^)",)'

# Edge Boxes pools.
VOC_POOLS := $(RUNS)/voc_2007_trainval.h5 $(RUNS)/voc_2007_test.h5

$(RUNS)/voc_2007_%.h5: $(EDGE_WEIGHTS) | env
	$(BIN)/deepbox propose --dataset voc_2007_$* --model none -o $@

$(RUNS)/coco_2017_val.h5: $(EDGE_WEIGHTS) | env
	$(BIN)/deepbox propose --dataset coco_2017_val --model none -o $@
