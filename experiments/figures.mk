# Targets that reproduce the manual's tables and images. docs/results.md and docs/paper.md name the target of each.

VOC_TEST := $(DETECTRON2_DATASETS)/VOC2007/ImageSets/Main/test.txt
RERANK_VOC = $(BIN)/deepbox rerank $< --images $(DETECTRON2_DATASETS)/VOC2007/JPEGImages --top-k all -o $@
# Selective Search pools are generated into a cache that the targets share.
CACHE_OVERRIDE := PROPOSALS.CACHE_DIR $(RUNS)/cache
DETECTOR_CHECKPOINT := $(RUNS)/fast_rcnn_hard/model_final.pth
SWEEP := $(CPU_TRAINING_ENV) $(BIN)/deepbox sweep --config-file configs/cpu/voc_fast_rcnn_hard.yaml \
	--weights $(DETECTOR_CHECKPOINT) --set $(CACHE_OVERRIDE) --dataset 'voc_2007_test[::5]'

.PHONY: picture recall-edgeboxes recall-paper paper-variants paper-selective-search paper-unseen recall-plus \
	recall-plus-selective-search recall-plus-coco recall-plus-split recall-selective-search detection precision \
	recall-rpn

picture: env
	$(BIN)/python tools/demo.py --picture docs/before_after.jpg

$(RUNS)/paper_voc_2007_test.h5: $(RUNS)/voc_2007_test.h5 $(PAPER_WEIGHTS)
	$(RERANK_VOC) --model paper

$(RUNS)/plus_voc_2007_test.h5: $(RUNS)/voc_2007_test.h5 $(PLUS_WEIGHTS)
	$(RERANK_VOC)

$(RUNS)/plus_float32_voc_2007_test.h5: $(RUNS)/voc_2007_test.h5 $(PLUS_WEIGHTS)
	DEEPBOX_PRECISION=float32 $(RERANK_VOC)

$(RUNS)/plus_no_refine_voc_2007_test.h5: $(RUNS)/voc_2007_test.h5 $(PLUS_WEIGHTS)
	$(RERANK_VOC) --no-refine

$(RUNS)/plus_grid_voc_2007_test.h5: $(PLUS_WEIGHTS) | env
	$(BIN)/deepbox propose --dataset voc_2007_test --proposer grid --top-k all -o $@

recall-edgeboxes: $(RUNS)/voc_2007_test.h5
	$(BIN)/deepbox recall $^ --annotations $(VOC_TEST)

recall-paper: $(RUNS)/voc_2007_test.h5 $(RUNS)/paper_voc_2007_test.h5
	$(BIN)/deepbox recall $^ --annotations $(VOC_TEST) --report $(RUNS)/report.html

paper-variants: $(VOC_POOLS)
	for name in three_scales one_scale one_stage; do \
		$(TRAIN) configs/cpu/voc_$$name.yaml --resume OUTPUT_DIR $(RUNS)/$$name $(TRAIN_TEST_POOL_OVERRIDES) || exit; \
	done
	$(TRAIN) configs/cpu/voc_one_scale.yaml --eval-only OUTPUT_DIR $(RUNS)/windows_only $(TRAIN_TEST_POOL_OVERRIDES) \
		MODEL.WEIGHTS $(RUNS)/one_scale/stage1_windows/model_final.pth

paper-selective-search: | env
	$(TRAIN) configs/cpu/voc_selective_search.yaml --eval-only OUTPUT_DIR $(RUNS)/paper_on_selective_search \
		$(CACHE_OVERRIDE) MODEL.DEEPBOX.WEIGHTS paper
	$(TRAIN) configs/cpu/voc_selective_search.yaml --resume OUTPUT_DIR $(RUNS)/fine_tuned $(CACHE_OVERRIDE)

paper-unseen: $(VOC_POOLS) $(RUNS)/coco_2017_val.h5
	$(TRAIN) configs/cpu/voc_unseen.yaml --resume OUTPUT_DIR $(RUNS)/unseen $(TRAIN_TEST_POOL_OVERRIDES)
	$(BIN)/python experiments/unseen_class_recall.py $(RUNS)/coco_2017_val.h5 --dataset coco_2017_val --model paper

recall-plus: $(RUNS)/voc_2007_test.h5 $(patsubst %,$(RUNS)/%_voc_2007_test.h5,plus plus_no_refine plus_grid)
	$(BIN)/deepbox recall $^ --annotations $(VOC_TEST) --report $(RUNS)/plus.html
	$(BIN)/python experiments/score_calibration.py $(RUNS)/plus_voc_2007_test.h5 $(VOC_TEST)

recall-plus-selective-search: | env
	$(TRAIN) configs/cpu/voc_selective_search.yaml --eval-only OUTPUT_DIR $(RUNS)/plus_on_selective_search \
		$(CACHE_OVERRIDE) MODEL.DEEPBOX.WEIGHTS plus

recall-plus-coco: $(RUNS)/coco_2017_val.h5
	$(BIN)/python experiments/unseen_class_recall.py $< --dataset coco_2017_val

recall-plus-split: $(RUNS)/voc_2007_trainval.h5
	$(TRAIN) configs/cpu/voc_plus_split.yaml --resume OUTPUT_DIR $(RUNS)/split $(TRAIN_POOL_OVERRIDE)
	for classes in bus,cow,motorbike,sheep boat,bottle,pottedplant,tvmonitor; do \
		$(BIN)/python experiments/unseen_class_recall.py $< --dataset 'voc_2007_trainval[-1000:]' --only $$classes \
			--model $(RUNS)/split/reranker.safetensors || exit; \
	done

recall-selective-search: env
	$(BIN)/python experiments/selective_search_order.py $(VOC_TEST)

$(RUNS)/fast_rcnn/model_final.pth: $(RUNS)/voc_2007_trainval.h5
	$(TRAIN) configs/cpu/voc_fast_rcnn.yaml --resume OUTPUT_DIR $(@D) $(TRAIN_POOL_OVERRIDE)

$(DETECTOR_CHECKPOINT): $(RUNS)/voc_2007_trainval.h5 $(RUNS)/fast_rcnn/model_final.pth
	$(TRAIN) configs/cpu/voc_fast_rcnn_hard.yaml --resume OUTPUT_DIR $(@D) $(TRAIN_POOL_OVERRIDE) \
		MODEL.INIT_WEIGHTS $(word 2,$^)

detection: $(DETECTOR_CHECKPOINT)
	$(SWEEP) $(patsubst %,--source edgeboxes %,none paper plus) --source selective-search none \
		-o $(RUNS)/detection.json --plot docs/detection.png

# The float32 metrics, for comparison with those of recall-plus and detection.
precision: $(RUNS)/plus_float32_voc_2007_test.h5 $(DETECTOR_CHECKPOINT)
	$(BIN)/deepbox recall $< --annotations $(VOC_TEST)
	DEEPBOX_PRECISION=float32 $(SWEEP) --source edgeboxes none --source edgeboxes plus --budget 50 \
		-o $(RUNS)/detection_float32.json
	for name in bfloat16 float32; do \
		DEEPBOX_PRECISION=$$name $(SWEEP) --dataset 'voc_2007_test[1::5]' --source $(RUNS)/voc_2007_test.h5 plus \
			--budget 50 -o $(RUNS)/second_fifth_$$name.json || exit; \
	done

recall-rpn: | env
	$(TRAIN) configs/cpu/voc_faster_rcnn.yaml --resume OUTPUT_DIR $(RUNS)/faster_rcnn
