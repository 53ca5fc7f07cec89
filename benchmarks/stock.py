"""The same model and recipe, written the usual way with what PyTorch has in stock."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attnflow.model.network.transformer import sinusoids
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.training.optimizer import BETAS, EPSILON, learning_rate

PAD, END = 0, 2  # our vocabularies never give token 0


def real_tokens(examples: Sequence) -> tuple[int, int]:
    return sum(len(source) for source, _ in examples), sum(len(target) for _, target in examples)


def padded(sentences: Sequence[np.ndarray], device: torch.device) -> Tensor:
    lengths = np.array([len(sentence) for sentence in sentences])
    grid = np.full((len(lengths), lengths.max()), PAD)
    grid[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(sentences)
    tokens = torch.from_numpy(grid)
    return (tokens.pin_memory() if device.type == "cuda" else tokens).to(device, non_blocking=True)


class StockModel(nn.Module):
    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.scale = settings.d_model**0.5
        self.embedding = nn.Parameter(torch.randn(vocab_size, settings.d_model) / self.scale)
        self.register_buffer("positions", sinusoids(settings.max_length, settings.d_model))
        self.dropout = nn.Dropout(settings.dropout)
        self.stacks = nn.Transformer(
            *(settings.d_model, settings.heads, settings.encoder_layers, settings.decoder_layers),
            *(settings.d_ff, settings.dropout, settings.activation),
            batch_first=True,
            norm_first=settings.norm == "pre",
        )
        for stack in self.stacks.encoder, self.stacks.decoder:
            stack.norm = stack.norm if settings.norm == "pre" else None
            for layer in stack.layers:
                layer.dropout = nn.Identity()  # the one inside the feed-forward network
        for module in self.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0

    def embed(self, tokens: Tensor) -> Tensor:
        x = F.embedding(tokens, self.embedding) * self.scale
        return self.dropout(x + self.positions[: tokens.shape[1]])

    def encode(self, source: Tensor) -> Tensor:
        return self.stacks.encoder(self.embed(source), src_key_padding_mask=source == PAD)

    def decode(self, prefix: Tensor, memory: Tensor, source: Tensor) -> Tensor:
        later = nn.Transformer.generate_square_subsequent_mask(prefix.shape[1], prefix.device)
        return self.stacks.decoder(
            *(self.embed(prefix), memory, later),
            tgt_is_causal=True,
            memory_key_padding_mask=source == PAD,
        )

    def loss(self, source: Tensor, target: Tensor, smoothing: float) -> Tensor:
        states = self.decode(F.pad(target[:, :-1], (1, 0), value=END), self.encode(source), source)
        logits = F.linear(states, self.embedding).flatten(0, 1)
        return F.cross_entropy(
            logits, target.flatten(), ignore_index=PAD, label_smoothing=smoothing
        )

    @torch.inference_mode()
    def greedy(self, sentences: Sequence[np.ndarray]) -> list[list[int]]:
        source = padded(sentences, self.embedding.device)
        memory, rows, found = self.encode(source), torch.arange(len(source)), {}
        prefix = torch.full((len(source), 1), END)
        limit = min(source.shape[1] + 50, len(self.positions))
        while len(rows):
            best = F.linear(self.decode(prefix, memory, source)[:, -1], self.embedding).argmax(1)
            ends = (best == END) | (prefix.shape[1] == limit)
            found |= zip(rows[ends].tolist(), prefix[ends, 1:].tolist(), strict=True)
            prefix = torch.cat([prefix, best[:, None]], dim=1)
            rows, prefix, memory, source = (x[~ends] for x in (rows, prefix, memory, source))
        return [found[row] for row in range(len(sentences))]


class StockTrainer:
    def __init__(
        self,
        model: ModelSettings,
        settings: TrainSettings,
        vocab_size: int,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        torch.manual_seed(settings.seed)
        self.settings, self.d_model, self.steps = settings, model.d_model, 0
        self.device, self.dtype = device, dtype
        self.model = StockModel(model, vocab_size).to(device)
        self.average = copy.deepcopy(self.model) if settings.ema_decay else self.model
        matrices = [weight for weight in self.model.stacks.parameters() if weight.ndim > 1]
        vectors = [weight for weight in self.model.parameters() if weight.ndim == 1]
        muon, decay = settings.optimizer == "muon", settings.weight_decay
        groups = [
            {"params": [self.model.embedding, *([] if muon else matrices)], "weight_decay": decay},
            {"params": vectors, "weight_decay": 0.0},
        ]
        self.optimizers = [torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON, fused=True)]
        if muon:
            self.optimizers.append(
                torch.optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
            )

    def step(self, examples: Sequence) -> None:
        settings, self.steps = self.settings, self.steps + 1
        source, target = (padded(side, self.device) for side in zip(*examples, strict=True))
        with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
            loss = self.model.loss(source, target, settings.label_smoothing)
        loss.backward()
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), settings.clip_norm)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(self.steps, settings, self.d_model)
            optimizer.step()
            optimizer.zero_grad()
        if settings.ema_decay:
            share = max(1 - settings.ema_decay, 9 / (self.steps + 9))
            with torch.no_grad():
                torch._foreach_lerp_(
                    [*self.average.parameters()], [*self.model.parameters()], share
                )
