title: Drop rates of the ambiguity and noise filters
source: SFI-Net, Table 5
base: sfinet
axes:
  gamma2: {key: model.gamma2, label: γ₂, values: [0.15, 0.2, 0.25, 0.3]}
  gamma1: {key: model.gamma1, label: γ₁, values: [0.05, 0.1, 0.15, 0.2]}
default: {gamma2: 0.2, gamma1: 0.1}
skip:
  - where: {gamma2: 0.15, gamma1: 0.2}
    because: γ₁ may not exceed γ₂
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, Swin-L at 384 px, one run
paper:
  - [92.42, 92.47, 92.20, null]
  - [92.51, 92.64, 92.13, 91.68]
  - [92.41, 92.32, 91.97, 91.31]
  - [92.05, 91.76, 91.32, 90.98]
