# VOC 2007: R-CNN VGG-16, which crops, warps and classifies each of 2000 Selective Search boxes.
_BASE_: baseline_edgebox.yaml
MODEL:
  META_ARCHITECTURE: CropRCNN
PROPOSALS:
  PROPOSER: selective-search
  TOP_K: 2000
OUTPUT_DIR: output/voc/rcnn
