extends: multi30k-10k
description: The same 10,000 pairs from German to English, for multi30k-back-translated.
data: {source: de, target: en}
