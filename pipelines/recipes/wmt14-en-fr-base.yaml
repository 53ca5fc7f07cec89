extends: wmt14-en-de-base
description: The paper's base model on WMT14 English-French (38.1 of its own BLEU).
data:
  target: fr
  train:
    - path: http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz
      member: training/europarl-v7.fr-en.{lang}
    - path: http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz
      member: commoncrawl.fr-en.{lang}
    - path: http://www.statmt.org/wmt14/training-parallel-nc-v9.tgz
      member: training/news-commentary-v9.fr-en.{lang}
    - path: http://www.statmt.org/wmt13/training-parallel-un.tgz
      member: un/undoc.2000.fr-en.{lang}
    - path: http://www.statmt.org/wmt10/training-giga-fren.tar
      member: giga-fren.release2.fixed.{lang}.gz
  valid:
    path: http://data.statmt.org/wmt19/translation-task/dev.tgz
    member: dev/newstest2013.{lang}
  test:
    newstest2014: sacrebleu://wmt14/full
  checksums:
    http://www.statmt.org/wmt13/training-parallel-un.tgz: 29141b5c1eba149a94f7a59d3b1a834b2e47fe0f8758d68dcd77a3d3f497ee47
    http://www.statmt.org/wmt10/training-giga-fren.tar: 3ff8319f6919393520559bfbc7ad6a747ec81b3abc7be9993b338d4b017b4d9a
vocab: {size: 32000}
