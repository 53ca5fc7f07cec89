"""The heads that can do a task, named as the classes of `transformers` after `AutoModelFor`."""

SEQ2SEQ = "Seq2SeqLM"
CAUSAL = "CausalLM"
MASKED = "MaskedLM"
CLASSIFIER = "SequenceClassification"
