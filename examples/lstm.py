"""An LSTM encoder-decoder with global attention, after Luong et al. 2015, without input feeding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

State = tuple[Tensor, ...]


class Seq2Seq(nn.Module):
    """A bidirectional LSTM encoder, and an LSTM decoder that attends to its states."""

    def __init__(self, vocab_size: int, hidden: int = 192, layers: int = 1, dropout: float = 0.0):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, hidden)  # also the output layer
        nn.init.normal_(self.embedding.weight, std=hidden**-0.5)
        self.rightwards = nn.LSTM(hidden, hidden // 2, layers, batch_first=True)
        self.leftwards = nn.LSTM(hidden, hidden // 2, layers, batch_first=True)
        self.decoder = nn.LSTM(hidden, hidden, layers, batch_first=True)
        self.query = nn.Linear(hidden, hidden)
        self.combine = nn.Linear(2 * hidden, hidden)
        self.norm = nn.LayerNorm(hidden)
        self.dropout = nn.Dropout(dropout)
        self.scale = hidden**0.5

    def embed(self, tokens: Tensor) -> Tensor:
        """Return the scaled embeddings of the tokens, after dropout."""
        x: Tensor = self.dropout(self.embedding(tokens) * self.scale)
        return x

    def encode(self, source: Tensor, source_mask: Tensor) -> Tensor:
        """Read the source (B, S) in both directions, and return its states (B, S, hidden)."""
        # Each sentence is reversed within its own length, so that its padding still comes last.
        places = torch.arange(source.shape[1], device=source.device)
        mirrored = (source_mask.sum(1, keepdim=True) - 1 - places) % source.shape[1]
        x = self.embed(source)
        order = mirrored[:, :, None]
        reversed_states, _ = self.leftwards(x.take_along_dim(order, 1))
        leftward_states = reversed_states.take_along_dim(order, 1)
        rightward_states, _ = self.rightwards(x)
        return x + torch.cat([rightward_states, leftward_states], dim=2)

    def decode(self, prefix: Tensor, memory: Tensor, source_mask: Tensor) -> Tensor:
        """Return the logits (B, T, V) of the token that follows each position of the prefix."""
        states, _ = self.decoder(self.embed(prefix))
        return self.predict(states, memory, source_mask)

    def decode_step(
        self, tokens: Tensor, memory: Tensor, source_mask: Tensor, state: State | None
    ) -> tuple[Tensor, State]:
        """Read one more token (B,) of each prefix, and return the logits (B, V) and the new state.

        The state has the batch first, where nn.LSTM has it second.
        """
        if state is not None:
            state = tuple(part.transpose(0, 1).contiguous() for part in state)
        states, state = self.decoder(self.embed(tokens[:, None]), state)
        logits = self.predict(states, memory, source_mask)[:, 0]
        return logits, tuple(part.transpose(0, 1) for part in state)

    def predict(self, states: Tensor, memory: Tensor, source_mask: Tensor) -> Tensor:
        """Attend from the decoder's states (B, T, hidden) to the memory, and return the logits."""
        scores = self.query(states) @ memory.mT / self.scale
        context = scores.masked_fill(~source_mask[:, None], -torch.inf).softmax(dim=2) @ memory
        attentional = self.combine(torch.cat([context, states], dim=2)).tanh()
        return F.linear(self.dropout(self.norm(attentional)), self.embedding.weight)
