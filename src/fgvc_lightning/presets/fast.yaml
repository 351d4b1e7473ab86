# The most accuracy for the time: one pass of a frozen DINOv2 zoomed on the object, a
# probe fitted to it, and a head that starts from the probe. See docs/fast.md.
model:
  backbone: vit_small_patch14_reg4_dinov2.lvd142m
  freeze_backbone: true
  finest_stride: 28
  probe: true
  optimizer: adamw
  lr: 2.0e-4
  weight_decay: 0.01
  nesterov: false
  warmup: 0.1
data: {image_size: 224, batch_size: 16, val_fraction: 0.0, augment: false, blur: 0, sharpen: 0}
trainer: {max_epochs: 4, accumulate_grad_batches: 1}

# Unless the user names a backbone, size or zoom, the last row that fits is used.
minutes: 10
sizes:
  # backbone, image_size, resize_size, zoom, finest_stride, cost. The cost is the GMAC a
  # photo, raised for narrow layers and for long attention, which both run slower.
  - [vit_small_patch14_reg4_dinov2.lvd142m, 112, 144, 0, 28, 2.2]
  - [vit_small_patch14_reg4_dinov2.lvd142m, 168, 216, 0, 28, 5]
  - [vit_small_patch14_reg4_dinov2.lvd142m, 336, 336, 224, 42, 12]
  - [vit_base_patch14_reg4_dinov2.lvd142m, 252, 252, 168, 42, 22]
  - [vit_base_patch14_reg4_dinov2.lvd142m, 336, 336, 224, 42, 33]
  - [vit_base_patch14_reg4_dinov2.lvd142m, 504, 504, 336, 63, 72]
  - [vit_base_patch14_reg4_dinov2.lvd142m, 672, 672, 448, 84, 145]
  - [vit_large_patch14_reg4_dinov2.lvd142m, 504, 504, 336, 63, 235]
  - [vit_large_patch14_reg4_dinov2.lvd142m, 672, 672, 448, 84, 450]
