# Targets that retrain the shipped weights and overwrite them in deepbox_d2/weights/.

.PHONY: edge-weights convolution-weights paper-weights plus-weights

edge-weights: $(RUNS)/edges.safetensors
	cp $< $(EDGE_WEIGHTS)

$(RUNS)/edges.safetensors: | env
	$(BIN)/python tools/train_edge_network.py $(DETECTRON2_DATASETS)/BSDS500 $@

convolution-weights: $(RUNS)/convolutions.safetensors
	cp $< deepbox_d2/weights/convolutions.safetensors

$(RUNS)/convolutions.safetensors: | env
	$(BIN)/python tools/pretrain_convolutions.py 'voc_2007_trainval[:-300]' $@

paper-weights: $(RUNS)/voc_2007_trainval.h5
	$(TRAIN) configs/cpu/voc_reranker.yaml --resume OUTPUT_DIR $(RUNS)/paper $(SINGLE_POOL_OVERRIDES)
	$(BIN)/python experiments/export_half_precision.py $(RUNS)/paper/reranker.safetensors $(PAPER_WEIGHTS)

plus-weights: $(RUNS)/voc_2007_trainval.h5
	$(TRAIN) configs/cpu/voc_plus.yaml --resume OUTPUT_DIR $(RUNS)/plus $(SINGLE_POOL_OVERRIDES)
	$(BIN)/python experiments/export_half_precision.py $(RUNS)/plus/reranker.safetensors $(PLUS_WEIGHTS)
