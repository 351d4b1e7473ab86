# Only β_l / β_h changes which tokens are dropped, so many cells are nearly alike.
# The paper prints the same first column here as in its Table 5.
title: Weights of the rival classes in the ambiguity filter
source: SFI-Net, Table 4
base: sfinet
axes:
  beta_low: {key: model.beta_low, label: β_l, values: [0.95, 0.9, 0.85, 0.8]}
  beta_high: {key: model.beta_high, label: β_h, values: [1.05, 1.1, 1.15, 1.2]}
default: {beta_low: 0.95, beta_high: 1.1}
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, Swin-L at 384 px, one run
paper:
  - [92.42, 92.64, 92.30, 92.34]
  - [92.51, 92.35, 92.13, 92.21]
  - [92.41, 92.32, 92.57, 92.31]
  - [92.05, 92.36, 92.42, 92.38]
