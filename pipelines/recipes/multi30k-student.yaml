extends: multi30k
description: One decoder layer, taught by multi30k's translations. Run multi30k first.
data:
  train:
    path: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.en.gz
    model: multi30k
    beam: 1
  valid: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/val.{lang}.gz
  test: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/test_2016_flickr.{lang}.gz
model: {decoder_layers: 1}
train: {steps: 600, decay_steps: null, checkpoint_every: 600, valid_sentences: 100}
