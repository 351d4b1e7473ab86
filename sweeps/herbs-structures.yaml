# Only the numbers that the paper's text states are given.
title: From the backbone to HERBS, one structure at a time
source: HERBS, Figure 4
base: herbs
axes:
  structure:
    choices:
      Backbone: {model: Baseline}
      Both paths: {model.structure: paths}
      Four classifiers: {model.structure: four_classifiers}
      Eight classifiers: {model.structure: eight_classifiers}
      HERBS: {}
default: {structure: Backbone}
seeds: [0, 1, 2]
paper_setting: CUB-200-2011, Swin-L at 384 px, one run
paper: [92.0, null, null, null, 93.096]
