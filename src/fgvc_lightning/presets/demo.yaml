# A first look on a laptop: a small backbone, small images and a held-out split.
model:
  backbone: resnet18.a1_in1k
  optimizer: adamw
  lr: 1.0e-3
  head_lr_factor: 20
  weight_decay: 0.01
  nesterov: false
  warmup: 0.1
data: {image_size: 128, batch_size: 16, val_fraction: 0.1, blur: 0, sharpen: 0}
trainer: {max_epochs: 5, accumulate_grad_batches: 1}
# Applied on top when there is no --data.root, so that the demo needs no network.
generated:
  model: {backbone: tiny_resnet, lr: 5.0e-3, head_lr_factor: 1}
  data: {image_size: 64}
  trainer: {max_epochs: 6}
# Applied on top of that since edition 2, so that all cells start from one backbone.
pretrained:
  model: {backbone: tiny_resnet_drawn, lr: 1.0e-3, head_lr_factor: 20}
  data: {generated_test_photos: 2000}
  trainer: {max_epochs: 3}
# Applied since edition 2 when the backbone is frozen, unless the head cannot or may not
# start from a probe. From random weights, cells score lower and drift apart.
frozen:
  model: {probe: true, lr: 2.0e-4, head_lr_factor: 1}
