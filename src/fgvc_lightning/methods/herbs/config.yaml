# HERBS as its paper describes it.
method: fgvc_lightning.methods.herbs.module.HERBS
model: {optimizer: sgd, lr: 5.0e-4, momentum: 0.9, weight_decay: 5.0e-4}
data: {image_size: 384, batch_size: 8, blur: 0.1}
trainer: {max_epochs: 80, accumulate_grad_batches: 4}
presets:
  demo: {width: 256, resampling: interpolate, quick_start: true, head_lr_factor: 2}
  # The class layers need the baseline's high rate, and the deep layers do not bear it.
  demo-photos: {boosted: class_layers, head_lr_factor: 20}
  demo-generated: {width: 32}
  demo-pretrained: {head_lr_factor: 10}
  fast: {width: 128, resampling: interpolate, quick_start: true}
