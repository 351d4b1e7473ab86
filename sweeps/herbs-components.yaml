# PA: the top-down and bottom-up paths. BS: background suppression.
# Only the numbers that the paper's text states are given.
title: Components of HERBS on each backbone
source: HERBS, Tables II and III
base: herbs
axes:
  method:
    choices:
      Backbone: {model: Baseline}
      PA: {model.structure: paths}
      Refinement: {model.structure: refinement}
      BS: {model.structure: suppression}
      HERBS: {}
  backbone:
    key: model.backbone
    values:
      Swin-B: swin_base_patch4_window12_384.ms_in22k
      Swin-L: swin_large_patch4_window12_384.ms_in22k
      ResNet-50: resnet50.tv_in1k
    extra:
      ResNet-50: {data.image_size: 448}
    in_demo: false
default: {method: Backbone}
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, one run
paper:
  - [91.3, 92.0, null]
  - null
  - null
  - null
  - [null, 93.096, null]
