extends: shakespeare
description: The five kinds of attention, in a small masked model of Shakespeare's characters.
task: masked_lm
model: {d_model: 64, heads: 2, d_ff: 128, encoder_layers: 2, positions: sinusoidal, max_length: 128}
noise: {rate: 0.25}
train: {steps: 5000, batch_tokens: 2048, learning_rate: 0.01, checkpoint_every: 2500}
sweep:
  jobs: 1
  variants:
    full: {}
    full-twice-as-long: {train.steps: 10000}  # It gains little, so the budget is enough.
    window: {model.attention: window, model.attention_options: {size: 16}}
    strided: {model.attention: strided}
    linformer: {model.attention: linformer, model.attention_options: {rank: 64}}
    performer: {model.attention: performer, model.attention_options: {features: 32}}
