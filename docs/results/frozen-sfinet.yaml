# The settings of SFI-Net's tables, for `fgvc sweep NAME --config`.
preset: demo
model:
  backbone: vit_small_patch14_dinov2.lvd142m
  freeze_backbone: true
  finest_stride: 28
  width: 64
  lr: 4.0e-4
data: {image_size: 168, augment: false, batch_size: 32, val_fraction: 0}
trainer: {max_epochs: 2}
