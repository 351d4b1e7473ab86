# The settings of HERBS's tables, for `fgvc sweep NAME --config`.
preset: demo
model:
  backbone: vit_small_patch14_dinov2.lvd142m
  freeze_backbone: true
  finest_stride: 28
  width: 64
  # From a probe the dropped loss is zero, and λ_d could change nothing.
  probe: false
data: {image_size: 168, augment: false, batch_size: 32, val_fraction: 0}
trainer: {max_epochs: 3}
