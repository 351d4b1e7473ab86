# Every row tries the same learning rates on validation photos before it is tested.
title: Do the methods beat an equally tuned baseline when the backbone is trained?
base: sfinet
set: {preset: demo, model.finest_stride: 16, data.val_fraction: 0.2, trainer.max_epochs: 4}
axes:
  method:
    choices:
      Baseline: {model: Baseline}
      HERBS: {model: HERBS}
      SFI-Net: {model: SFINet}
      SFI-Net as printed: {model: SFINet, recipe: sfinet-printed}
tune: {key: model.lr, values: [5.0e-4, 1.0e-3, 2.0e-3]}
default: {method: Baseline}
seeds: [0, 1, 2]
