# Section 4.5: the full AlexNet on crops, on VOC 2007.
_BASE_: voc_crop.yaml
MODEL:
  DEEPBOX:
    INIT_TRUNK: torchvision  # or a CaffeNet file; the weights override CHANNELS and HIDDEN
    CHANNELS: (96, 256, 384, 384, 256)
    HIDDEN: 4096
    CROP:
      TRUNK: alexnet
      SIZE: 227
OUTPUT_DIR: output/paper/voc_alexnet
