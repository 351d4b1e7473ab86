# SFI-Net's recipe (Section 4.2). The module's own defaults are the paper's too.
method: fgvc_lightning.methods.sfinet.module.SFINet
model: {optimizer: sgd, lr: 5.0e-4, momentum: 0.9, weight_decay: 5.0e-4}
data: {image_size: 384, batch_size: 12}
trainer: {max_epochs: 60}
presets:
  demo: {width: 128, noise_score: max}
  demo-generated: {width: 32, heads: 2}
  fast: {width: 128, noise_score: max}
  # Without SIR, the weak early stages would outvote the last one.
  demo-pretrained: &last-stage {sum_stages: false}
  demo-photos: *last-stage
  fast-photos: *last-stage
  paper-photos: *last-stage
