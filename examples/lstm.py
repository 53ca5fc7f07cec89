"""An LSTM encoder-decoder with global attention, after Luong et al. 2015, without input feeding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

State = tuple[Tensor, ...]


class Seq2Seq(nn.Module):
    def __init__(self, vocab_size: int, hidden: int = 192, layers: int = 1, dropout: float = 0.0):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, hidden)  # also the output layer
        nn.init.normal_(self.embedding.weight, std=hidden**-0.5)
        self.rightwards = nn.LSTM(hidden, hidden // 2, layers, batch_first=True)
        self.leftwards = nn.LSTM(hidden, hidden // 2, layers, batch_first=True)
        self.decoder = nn.LSTM(hidden, hidden, layers, batch_first=True)
        self.query, self.combine = nn.Linear(hidden, hidden), nn.Linear(2 * hidden, hidden)
        self.norm, self.dropout = nn.LayerNorm(hidden), nn.Dropout(dropout)
        self.scale = hidden**0.5

    def embed(self, tokens: Tensor) -> Tensor:
        x: Tensor = self.dropout(self.embedding(tokens) * self.scale)
        return x

    def encode(self, source: Tensor, source_mask: Tensor) -> Tensor:
        # Each sentence is reversed within its own length, so that its padding still comes last.
        places = torch.arange(source.shape[1], device=source.device)
        mirrored = (source_mask.sum(1, keepdim=True) - 1 - places) % source.shape[1]
        x = self.embed(source)
        order = mirrored[:, :, None]
        left = self.leftwards(x.take_along_dim(order, 1))[0].take_along_dim(order, 1)
        return x + torch.cat([self.rightwards(x)[0], left], dim=2)

    def decode(self, prefix: Tensor, memory: Tensor, source_mask: Tensor) -> Tensor:
        return self.predict(self.decoder(self.embed(prefix))[0], memory, source_mask)

    def decode_step(
        self, tokens: Tensor, memory: Tensor, source_mask: Tensor, state: State | None
    ) -> tuple[Tensor, State]:
        """A state has the batch first, where nn.LSTM has it second."""
        state = state and tuple(each.transpose(0, 1).contiguous() for each in state)
        states, state = self.decoder(self.embed(tokens[:, None]), state)
        logits = self.predict(states, memory, source_mask)[:, 0]
        return logits, tuple(each.transpose(0, 1) for each in state)

    def predict(self, states: Tensor, memory: Tensor, source_mask: Tensor) -> Tensor:
        scores = self.query(states) @ memory.mT / self.scale
        context = scores.masked_fill(~source_mask[:, None], -torch.inf).softmax(dim=2) @ memory
        attentional = self.combine(torch.cat([context, states], dim=2)).tanh()
        return F.linear(self.dropout(self.norm(attentional)), self.embedding.weight)
