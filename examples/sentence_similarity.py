"""A cleaning step that drops a pair whose sides a multilingual sentence encoder finds unlike.

data: {train: [{path: bought.tsv, steps: [sentence_similarity.py:Similarity]}]}
"""

import torch
from transformers import AutoModel, AutoTokenizer

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LOWEST_COSINE = 0.5


class Similarity:
    """Keeps a pair if the cosine between its sides' embeddings is high enough."""

    gpu = True  # Each worker gets a GPU, if the run has any.

    def __init__(self) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.tokenizer = AutoTokenizer.from_pretrained(ENCODER)
        self.encoder = AutoModel.from_pretrained(ENCODER).to(self.device)

    def __call__(self, pairs: list[tuple[str, str]]) -> list[tuple[str, str] | None]:
        sources = self.embed([source for source, _ in pairs])
        targets = self.embed([target for _, target in pairs])
        cosines = torch.cosine_similarity(sources, targets).tolist()
        return [
            pair if cosine >= LOWEST_COSINE else None
            for pair, cosine in zip(pairs, cosines, strict=True)
        ]

    @torch.inference_mode()
    def embed(self, texts: list[str]) -> torch.Tensor:
        """Return the mean of each text's token embeddings."""
        batch = self.tokenizer(
            texts, padding=True, truncation=True, max_length=128, return_tensors="pt"
        ).to(self.device)
        states: torch.Tensor = self.encoder(**batch).last_hidden_state
        is_token: torch.Tensor = batch["attention_mask"].unsqueeze(-1)
        return (states * is_token).sum(1) / is_token.sum(1)
