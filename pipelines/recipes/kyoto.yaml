description: Japanese-English articles on Kyoto (KFTT, Neubig 2011), sized for one GPU.
data:
  source: ja
  target: en
  train:
    path: &archive https://www.phontron.com/kftt/download/kftt-data-1.0.tar.gz
    member: kftt-data-1.0/data/orig/kyoto-train.{lang}
  valid:
    path: *archive
    member: kftt-data-1.0/data/orig/kyoto-dev.{lang}
  test:
    path: *archive
    member: kftt-data-1.0/data/orig/kyoto-test.{lang}
  checksums:
    *archive : fcfcaa670d6d59aa691b0e909c0d7c393852dd2fb1d6310fda9b3282dc6d1638
vocab: {size: 16000}  # over 3,000 of them are single Japanese characters
model:
  d_model: 512
  heads: 8
  d_ff: 1024
  encoder_layers: 6
  decoder_layers: 4
  positions: rotary
  activation: swiglu
  norm: pre
  dropout: 0.2
train:
  steps: 30000  # about 33 passes over the text
  batch_tokens: 16384
  optimizer: muon
  learning_rate: 0.0025
  embedding_rate_scale: 2
  warmup_steps: 1000
  schedule: linear
  weight_decay: 0.1
  clip_norm: 1.0
  ema_decay: 0.999
  checkpoint_every: 2000
average: {ema: true}
decode: {beam: 4, length_penalty: 1.0}
