"""A classifier, labelling texts."""

from collections.abc import Iterable

import numpy as np

from ..attention_maps import AttentionMaps
from ..tokens import Tokens
from .answering import Answer, TextModel

ANY_LABEL = np.zeros(1, np.int64)


class Classifier(TextModel):
    def classify(self, texts: Iterable[str]) -> list[str]:
        """Each text's label. `n_best` gives the likeliest labels with their probabilities."""
        return self.predict(texts)

    def attention(self, text: str, answer: str | None = None, /) -> AttentionMaps:
        tokens = self._to_draw(text)
        return self._maps((tokens, ANY_LABEL), self._answers([tokens], 1)[0][0].text, tokens, None)

    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        labels, logits = self.task.labels, self.logits([(text, ANY_LABEL) for text in texts])
        best = (row[0].softmax(0).topk(min(n, len(labels))) for row in logits)
        return [
            [Answer(labels[i], p) for p, i in zip(ps.tolist(), numbers.tolist(), strict=True)]
            for ps, numbers in best
        ]
