title: Depth of the graph network
source: SFI-Net, Table 6
base: sfinet
axes:
  depth: {key: model.gcn_depth, values: [1, 2, 3, 4, 5]}
default: {depth: 1}
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, Swin-L at 384 px, one run
paper: [92.64, 92.47, 92.51, 92.23, 91.96]
