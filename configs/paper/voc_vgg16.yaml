# Section 4.5: VGG-16 on crops, on VOC 2007.
_BASE_: voc_crop.yaml
MODEL:
  DEEPBOX:
    INIT_TRUNK: vgg16.tv_in1k
    CHANNELS: (64, 128, 256, 512, 512)
    HIDDEN: 4096
    CROP:
      TRUNK: vgg16
      SIZE: 224
OUTPUT_DIR: output/paper/voc_vgg16
