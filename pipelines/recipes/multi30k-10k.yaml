extends: multi30k
description: Multi30k's first 10,000 pairs. Its German-English twin is multi30k-10k-reverse.
data:
  train:
    path: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.{lang}.gz
    lines: [1, 10000]
  valid: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/val.{lang}.gz
  test: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/test_2016_flickr.{lang}.gz
train: {steps: 600, decay_steps: null, checkpoint_every: 600, valid_sentences: 100}
