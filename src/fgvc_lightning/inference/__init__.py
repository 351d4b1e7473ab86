"""Using a checkpoint: predictions, heat maps and ONNX."""
