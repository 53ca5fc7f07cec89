description: A very small language model on the demo's English sentences. Needs no network.
task: language_model
data:
  train: {path: synthetic://demo/train.en, documents: lines}
  valid: {path: synthetic://demo/valid.en, documents: lines}
  test: {path: synthetic://demo/test.en, documents: lines}
vocab: {size: 500}
model:
  d_model: 64
  heads: 4
  d_ff: 256
  decoder_layers: 2
  dropout: 0.0
  norm: pre
  activation: gelu
  positions: learned
  max_length: 64
train:
  steps: 400
  batch_tokens: 1024
  optimizer: muon
  learning_rate: 0.01
  warmup_steps: 30
  schedule: cosine
  weight_decay: 0.1
  ema_decay: 0.97
  checkpoint_every: 100
  log_every: 10
average: {ema: true}
