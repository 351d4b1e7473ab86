# HERBS as its authors' code trains it: `--recipe herbs-released`.
extends: herbs
model:
  selector: predicted_class
  output: softmax_sum
  lambda_r: 1.375
  weight_decay: 3.0e-4
  nesterov: true
  warmup: 0.025  # 1,500 of the 60,000 batches on CUB
data: {sharpen: 0.1}
