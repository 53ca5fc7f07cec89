"""The attention weights of a model for one text and its output, with their JSON form."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

KINDS = ("encoder", "decoder", "cross")
START = "<s>"
END = "</s>"

Weights = NDArray[np.float32]  # (heads, queries, keys); a query's weights sum to 1


@dataclass(frozen=True)
class AttentionMaps:
    """The weights of each layer, first to last, for the three uses of attention (section 3.2.3)."""

    source: list[str]  # pieces, closed by the end token
    target: list[str]
    translation: str  # or any other answer
    encoder: list[Weights]
    decoder: list[Weights]
    cross: list[Weights]

    def layers(self, kind: str) -> list[Weights]:
        """Return each layer's weights for one kind of attention: encoder, decoder or cross."""
        return {"encoder": self.encoder, "decoder": self.decoder, "cross": self.cross}[kind]

    @property
    def kinds(self) -> list[str]:
        """The kinds of attention that the model has, the most telling first."""
        return [kind for kind in ("cross", "encoder", "decoder") if self.layers(kind)]

    def queries(self, kind: str) -> list[str]:
        """Return the pieces that label the queries of one kind of attention.

        A query of the decoder is labelled with the piece that it goes on to write.
        """
        return self.source if kind == "encoder" else self.target

    def keys(self, kind: str) -> list[str]:
        """Return the pieces that label the keys of one kind of attention."""
        return [START, *self.target[:-1]] if kind == "decoder" else self.source

    def to_json(self) -> str:
        """Serialize the maps as compact JSON, with the weights rounded to four decimals."""
        weights = {
            kind: [layer.astype(float).round(4).tolist() for layer in self.layers(kind)]
            for kind in KINDS
        }
        return json.dumps(vars(self) | weights, separators=(",", ":"))

    @classmethod
    def from_json(cls, data: str | bytes) -> Self:
        """Read attention maps from the JSON that `to_json` wrote."""
        fields = json.loads(data)
        for kind in KINDS:
            fields[kind] = [np.array(layer, np.float32) for layer in fields[kind]]
        return cls(**fields)
