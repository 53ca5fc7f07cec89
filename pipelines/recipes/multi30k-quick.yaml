extends: multi30k
description: Multi30k in no more time than `multi30k`, with rotary positions and SwiGLU.
model: {positions: rotary, activation: swiglu, d_ff: 192}
train:
  steps: 930
  learning_rate: 0.017
  decay_steps: null
  checkpoint_every: 930  # the time of more validations goes to training
evaluate: {last_checkpoint: false}
