description: NLLB 1.3B, fully fine-tuned for a language that it lacks. Not run at full size.
# For your own language, set data.train and data.target. Needs the huggingface extra.
finetune: {model: facebook/nllb-200-distilled-1.3B}
data:
  source: en
  target: qaa-Latn  # Multi30k's German stands in, under a tag that is kept for private use.
  train:
    path:
      - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.en.gz
      - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.de.gz
  checksums:
    https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.en.gz: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
    https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.de.gz: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
model: {max_length: 200}
# SIL's silnlp takes these steps, this rate and this smoothing, with 64 pairs in a batch.
train: {steps: 5000, batch_tokens: 2048, learning_rate: 0.0002, label_smoothing: 0.2}
decode: {beam: 4}
compute: {sharding: auto}
