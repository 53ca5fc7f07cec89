extends: multi30k-quick
description: Multi30k in one model, from English to German and French and back.
data:
  source: [en, de, fr]
  target: [en, de, fr]
  directions: [en-de, de-en, en-fr, fr-en]
train:
  steps: 1600  # 400 for each direction; for a better model, raise them
  learning_rate: 0.01
  checkpoint_every: 800
  valid_sentences: 100
