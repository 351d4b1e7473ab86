# The paper plots 0 to 9; the step is ours. Its text gives a number for 5 only.
# For the figure's second curve, add `--model.dropped_loss softmax`.
title: Weight of the background suppression loss
source: HERBS, Figure 6a
base: herbs
axes:
  lambda_d:
    key: model.lambda_d
    label: λ_d
    values: [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5,
             5, 5.5, 6, 6.5, 7, 7.5, 8, 8.5, 9]
default: {lambda_d: 5}
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, Swin-L at 384 px, one run
paper: [null, null, null, null, null, null, null, null, null, null,
        93.096, null, null, null, null, null, null, null, null]
