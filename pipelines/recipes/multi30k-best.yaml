extends: multi30k
description: Multi30k for the best score from its 29,000 pairs alone. About two hours on one core.
vocab: {size: 6000}
model:
  encoder_layers: 4
  decoder_layers: 3
  positions: rotary
  activation: swiglu
  d_ff: 192
  dropout: 0.25
  word_dropout: 0.1
train:
  steps: 14000  # about 75 passes over the text
  batch_tokens: 2560
  learning_rate: 0.007
  warmup_steps: 150
  decay_steps: null
  weight_decay: 0.12
  label_smoothing: 0.1
  embedding_rate_scale: 1.5
  sampled_softmax: 1200
  both_directions_steps: 4500
  subword_sampling: 0.03
  ema_decay: 0.999
  checkpoint_every: 1000
  valid_sentences: 250
  log_every: 100
decode: {beam: 5, length_penalty: 1.0, penalty_form: fairseq}  # as the published baseline
evaluate: {tokenized_bleu: true, last_checkpoint: false}
compute: {micro_batch_tokens: 3072}
