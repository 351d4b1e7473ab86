# --data.root is one of the benchmarks, or a folder that holds several.
title: SFI-Net against its backbone on four benchmarks
source: SFI-Net, Table 1
base: sfinet
axes:
  dataset:
    key: data.dataset
    values:
      CUB-200-2011: cub
      Stanford Dogs: dogs
      Stanford Cars: cars
      FGVC-Aircraft: aircraft
  method:
    choices:
      Baseline: {model: Baseline}
      SFI-Net: {}
default: {method: Baseline}
seeds: [0, 1, 2]
paper_setting: the whole benchmark, Swin-L at 384 px, one run
paper:
  - [91.8, 92.64]
  - [92.4, 93.03]
  - [94.6, 94.9]
  - [91.8, 92.3]
