extends: multi30k-10k
description: 10,000 pairs, and 19,000 German lines back-translated. Run multi30k-10k-reverse first.
data:
  train:
    - path: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.{lang}.gz
      lines: [1, 10000]
      weight: 2
    - path: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.de.gz
      lines: [10001, 29000]
      model: multi30k-10k-reverse
      beam: 1
      tag: <bt>
  valid: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/val.{lang}.gz
  test: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/test_2016_flickr.{lang}.gz
