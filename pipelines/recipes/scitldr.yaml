description: One-sentence summaries of papers' abstracts (Cachola et al. 2020), after denoising.
task: summarize
data:
  train: https://raw.githubusercontent.com/allenai/scitldr/5ccad9c00a60ad75c9e04abf7f27d0f53f983b20/SciTLDR-Data/SciTLDR-A/train.jsonl
  valid: https://raw.githubusercontent.com/allenai/scitldr/5ccad9c00a60ad75c9e04abf7f27d0f53f983b20/SciTLDR-Data/SciTLDR-A/dev.jsonl
  test: https://raw.githubusercontent.com/allenai/scitldr/5ccad9c00a60ad75c9e04abf7f27d0f53f983b20/SciTLDR-Data/SciTLDR-A/test.jsonl
  checksums:
    https://raw.githubusercontent.com/allenai/scitldr/5ccad9c00a60ad75c9e04abf7f27d0f53f983b20/SciTLDR-Data/SciTLDR-A/train.jsonl: b222771d387be585cfdf5ae957b36757138415a352e0a3e3b23f73f87c3b1119
    https://raw.githubusercontent.com/allenai/scitldr/5ccad9c00a60ad75c9e04abf7f27d0f53f983b20/SciTLDR-Data/SciTLDR-A/dev.jsonl: 3191fa98ccc09521332b7a1cd63b1930be4e8df125a235ccd31e40329709525e
    https://raw.githubusercontent.com/allenai/scitldr/5ccad9c00a60ad75c9e04abf7f27d0f53f983b20/SciTLDR-Data/SciTLDR-A/test.jsonl: fb42dd6cd4f4a1928ae8a01a189456fbfe994a07e938bd49f68653933f6503c9
vocab: {size: 4000}
model:
  d_model: 128
  heads: 4
  d_ff: 256
  encoder_layers: 2
  decoder_layers: 2
  dropout: 0.2
  norm: pre
noise: {kind: infilling}
pretrain: {steps: 1500, batch_tokens: 2048, learning_rate: 0.006, dropout: 0.0}
train:
  steps: 400
  batch_tokens: 4096
  optimizer: muon
  learning_rate: 0.002
  warmup_steps: 20
  schedule: linear
  weight_decay: 0.1
  ema_decay: 0.98
  checkpoint_every: 100
  valid_sentences: 50
  log_every: 25
average: {ema: true}
decode: {beam: 2, length_penalty: 1.0, penalty_form: fairseq, max_tokens: 48}
