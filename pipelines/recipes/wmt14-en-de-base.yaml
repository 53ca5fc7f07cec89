# Settings that are not named here are at their defaults, which are the paper's base model.
description: The paper's base model on WMT14 English-German (27.3 of its own BLEU).
data:
  source: en
  target: de
  train:
    - path: http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz
      member: training/europarl-v7.de-en.{lang}
    - path: http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz
      member: commoncrawl.de-en.{lang}
    - path: http://www.statmt.org/wmt14/training-parallel-nc-v9.tgz
      member: training/news-commentary-v9.de-en.{lang}
  valid:
    path: http://data.statmt.org/wmt19/translation-task/dev.tgz
    member: dev/newstest2013.{lang}
  test:
    newstest2014: sacrebleu://wmt14/full
  checksums:
    http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz: 0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7
    http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz: c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5
    http://www.statmt.org/wmt14/training-parallel-nc-v9.tgz: cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485
    http://data.statmt.org/wmt19/translation-task/dev.tgz: 7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7
vocab: {size: 37000}
train:
  steps: 100000
  batch_tokens: 25000
  checkpoint_every: 1500  # the paper's ten minutes
  keep_last: 5
average: {last: 5}
evaluate: {paper_bleu: true}
