description: Shakespeare, character by character, at the size of nanoGPT's CPU example.
task: language_model
data:
  train:
    path: &plays https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt
    documents: file
    lines: [1, 35525]
  valid: {path: *plays, documents: file, lines: [35526, 40000]}  # the last tenth of the characters
  test: {}
  checksums:
    https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
vocab: {type: char}
model:
  d_model: 128
  heads: 4
  d_ff: 512
  decoder_layers: 4
  dropout: 0.0
  norm: pre
  activation: gelu
  positions: learned
  max_length: 64
train:
  steps: 2000
  batch_tokens: 768  # 12 windows
  optimizer: muon
  learning_rate: 0.004
  warmup_steps: 100
  schedule: cosine
  weight_decay: 0.1
  ema_decay: 0.99
  checkpoint_every: 500
  log_every: 50
average: {ema: true}
decode: {max_tokens: 500}
