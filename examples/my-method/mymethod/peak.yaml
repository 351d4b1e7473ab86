# The recipe of the class in peak.py, and what it changes under a preset.
method: Peak
extends: sfinet
model: {tokens: 8, label_smoothing: 0.1}
presets:
  demo: {tokens: 2}
