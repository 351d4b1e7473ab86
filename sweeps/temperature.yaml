# The steps are ours. The paper's text gives a number for 64 only.
title: Starting temperature of the refinement loss
source: HERBS, Figure 6b
base: herbs
axes:
  temperature:
    key: model.temperature
    values: [0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256]
default: {temperature: 64}
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, Swin-L at 384 px, one run
paper: [null, null, null, null, null, null, null, 93.096, null, null]
