extends: wmt14-en-fr-base
description: The paper's big model on WMT14 English-French (41.8 of its own BLEU).
model: {d_model: 1024, heads: 16, d_ff: 4096, dropout: 0.1}
train:
  steps: 300000
  checkpoint_every: 600  # the paper's ten minutes
  keep_last: 20
average: {last: 20}
