# SFI-Net exactly as its equations stand: `--recipe sfinet-printed`.
extends: sfinet
model: {as_printed: true}
presets:
  demo: {noise_score: mean}
  fast: {noise_score: mean}
  # Its prediction does not pass through the layers that a probe would set.
  demo-frozen: {probe: false}
