title: Number of rival classes in the ambiguity filter
source: SFI-Net, Table 3
base: sfinet
axes:
  k: {key: model.k, values: [3, 4, 5, 6]}
default: {k: 4}
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, Swin-L at 384 px, one run
paper: [92.49, 92.64, 92.46, 92.53]
