# Open-world DeepBox+ weights, and their recall. docs/plus.md describes the recipe.
# The teachers need `.conda/bin/pip install transformers`. Labeling and training are sized for a GPU.

OPEN_WORLD := $(RUNS)/open_world
OPEN_WORLD_PYTHON := DEEPBOX_CACHE=$(RUNS)/cache $(BIN)/python
OPEN_WORLD_WEIGHTS := $(OPEN_WORLD)/open_world.safetensors
OPEN_WORLD_TRAINING ?=
UNLABELED_IMAGES ?= $(DETECTRON2_DATASETS)/photos
MEASURE_RECALL := $(OPEN_WORLD_PYTHON) experiments/open_world/measure_recall.py

.PHONY: open-world-weights recall-open-world recall-teachers

$(OPEN_WORLD)/images/human_labels.json: | env
	$(OPEN_WORLD_PYTHON) experiments/open_world/prepare_images.py $(DETECTRON2_DATASETS) $(@D) $(UNLABELED_IMAGES)

$(OPEN_WORLD)/labels/.done: $(OPEN_WORLD)/images/human_labels.json
	$(OPEN_WORLD_PYTHON) experiments/open_world/label_images.py $(<D) $(@D)
	touch $@

$(OPEN_WORLD)/trained.safetensors: $(OPEN_WORLD)/labels/.done
	$(OPEN_WORLD_PYTHON) experiments/open_world/train.py $(OPEN_WORLD)/images $(<D) $@ $(OPEN_WORLD_TRAINING)

open-world-weights: $(OPEN_WORLD_WEIGHTS)

$(OPEN_WORLD_WEIGHTS): $(OPEN_WORLD)/trained.safetensors
	$(OPEN_WORLD_PYTHON) experiments/open_world/fit_validation_ranking.py $< $@

recall-open-world: $(OPEN_WORLD_WEIGHTS)
	$(MEASURE_RECALL) measure learned:$<

$(OPEN_WORLD)/subset_labels/.done: | env
	$(MEASURE_RECALL) link-subset $(OPEN_WORLD)/subset
	$(OPEN_WORLD_PYTHON) experiments/open_world/label_images.py $(OPEN_WORLD)/subset $(@D)
	touch $@

recall-teachers: $(OPEN_WORLD)/subset_labels/.done $(OPEN_WORLD_WEIGHTS)
	$(MEASURE_RECALL) measure edgeboxes:none edgeboxes:plus learned:$(OPEN_WORLD_WEIGHTS) detr sam \
		--subset-labels $(<D)
