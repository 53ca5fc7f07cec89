"""What opens a model folder: our own layers, `transformers` or CTranslate2."""
