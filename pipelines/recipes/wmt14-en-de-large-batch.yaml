# After Ott et al. 2018, "Scaling Neural Machine Translation": 16 times the batch, twice the rate.
extends: wmt14-en-de-big
description: The big model with 400,000-token batches, for 16 GPUs and more.
train:
  steps: 30000
  batch_tokens: 400000
  learning_rate: 0.001
  checkpoint_every: 300
  keep_last: 10
  log_every: 20
average: {last: 10}
