"""The sizes of a network, as planning and training read them. It needs no PyTorch."""

from typing import Protocol


class NetworkShape(Protocol):
    """The sizes that every network has, whichever backend runs it."""

    @property
    def d_model(self) -> int:
        """The width of the embeddings and of every layer's output."""

    @property
    def heads(self) -> int:
        """The number of attention heads."""

    @property
    def head_widths(self) -> tuple[int, int]:
        """The width of a head's keys, and that of its values."""

    @property
    def d_ff(self) -> int:
        """The inner width of the feed-forward networks."""

    @property
    def encoder_layers(self) -> int:
        """The number of the encoder's layers, which is 0 if there is no encoder."""

    @property
    def decoder_layers(self) -> int:
        """The number of the decoder's layers, which is 0 if there is no decoder."""

    @property
    def dropout(self) -> float:
        """The main rate of dropout."""

    @property
    def max_length(self) -> int:
        """The most tokens that the network reads at once."""
