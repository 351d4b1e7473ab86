# Every cell tries the same learning rates on validation photos before it is tested.
# Each method is compared with the baseline, and each control with its method.
title: Do the methods beat an equally tuned baseline, and for the papers' reasons?
base: sfinet
set: {preset: demo, data.val_fraction: 0.2}
axes:
  backbone:
    choices:
      ResNet-18 (trained): {model.backbone: resnet18.a1_in1k, data.image_size: 128}
      DINOv2-S (frozen):
        model.backbone: vit_small_patch14_dinov2.lvd142m
        model.freeze_backbone: true
        model.finest_stride: 28
        data.image_size: 224
        data.augment: false
  method:
    choices:
      Baseline: {model: Baseline, model.probe: false}
      SFI-Net: {model: SFINet, model.probe: false}
      SFI-Net, random masks: {model: SFINet, model.gamma1: 0, model.noise_score: random, model.probe: false}
      HERBS: {model: HERBS, model.probe: false}
      HERBS, random selector: {model: HERBS, model.selector: random, model.probe: false}
      HERBS, λ_d = 0: {model: HERBS, model.lambda_d: 0, model.probe: false}
      HERBS, no refinement: {model: HERBS, model.lambda_r: 0, model.probe: false}
      Baseline from a probe: {model: Baseline, model.probe: true, model.head_lr_factor: 1}
      SFI-Net from a probe: {model: SFINet, model.probe: true, model.head_lr_factor: 1}
      HERBS from a probe: {model: HERBS, model.probe: true, model.head_lr_factor: 1}
    against:
      SFI-Net, random masks: SFI-Net
      HERBS, random selector: HERBS
      HERBS, λ_d = 0: HERBS
      HERBS, no refinement: HERBS
      SFI-Net from a probe: Baseline from a probe
      HERBS from a probe: Baseline from a probe
tune: {key: model.lr, values: [3.0e-4, 1.0e-3, 3.0e-3]}
default: {method: Baseline}
seeds: [0, 1, 2]
