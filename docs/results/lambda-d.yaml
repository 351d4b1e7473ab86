# The packaged `lambda-d` sweep without its half steps.
title: Weight of the background suppression loss
source: HERBS, Figure 6a
base: herbs
axes:
  lambda_d: {key: model.lambda_d, label: λ_d, values: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
default: {lambda_d: 5}
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, Swin-L at 384 px, one run
paper: [null, null, null, null, null, 93.096, null, null, null, null]
