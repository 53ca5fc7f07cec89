extends: multi30k
description: The Transformer beside an LSTM and a convolutional model, at equal training time.
train: {decay_steps: null}  # so that each schedule is as long as its own steps
sweep:
  jobs: 1
  variants:  # the steps of each take the same time on two CPU cores
    transformer: {train.steps: 1000}
    lstm: {model.network: "lstm.py:Seq2Seq", train.steps: 1100}
    convolutional: {model.network: "conv.py:ConvSeq2Seq", train.steps: 830}
