# MFF: the ambiguity and noise (NF) filters. SIR: reassembly, attention and graph.
title: Components of SFI-Net
source: SFI-Net, Table 2
base: sfinet
axes:
  method:
    choices:
      Baseline: {model: Baseline}
      MFF without NF: {model.use_noise_filter: false, model.use_sir: false}
      MFF: {model.use_sir: false}
      MFF + SIR: {}
default: {method: Baseline}
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, Swin-L at 384 px, one run
paper: [91.8, 92.0, 92.3, 92.6]
