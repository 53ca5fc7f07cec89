"""Packing a Transformer's weights into the order in which the C code reads them."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...network.transformer import Transformer
from . import structs


class PackedNetwork:
    """A copy of a Transformer's matrices for the C code, in fp32 or in int8."""

    @torch.no_grad()
    def __init__(self, network: Transformer, precision: str) -> None:
        settings = network.settings
        self.settings = settings
        self.is_int8 = precision == "int8"
        self._tensors: list[Tensor] = []  # all that the structs point to
        self._lanes = structs.constant("lanes")
        self._panel = structs.constant("panel_width")
        self._side_by_side = math.gcd(settings.heads, self._lanes)
        self.widest = 0  # the most inputs or outputs of any product but the output layer's

        embedding = network.embedding
        self.struct = structs.Transformer(
            d_model=settings.d_model,
            vocab_size=network.vocab_size,
            is_pre_norm=settings.norm == "pre",
            activation=structs.ACTIVATIONS.index(settings.activation),
            heads=self._heads(network),
            embedding=structs.Embedding(
                tokens=self._address(embedding.weight),
                positions=self._address(embedding.positions),
                start=self._address(embedding.start),
                scale=embedding.scale,
                norm=self._norm(embedding.norm),
            ),
            encoder=self._stack(network.encoder),
            decoder=self._stack(network.decoder),
            output=self._output_layer(*network.output_layer()),
        )
        if settings.output_transform:
            transform: Any = network.transform
            self.struct.transform = self._linear(transform.w.weight, transform.w.bias)
            self.struct.transform_norm = self._norm(transform.norm)
        self.entry_size = self.struct.heads.key_size + self.struct.heads.value_size

    def padded(self, outputs: int) -> int:
        """Return the room that so many outputs of a product take, in whole panels."""
        return outputs + -outputs % self._panel

    def _stack(self, stack: Any) -> structs.Stack:
        """Pack the encoder or the decoder."""
        layers = (structs.Layer * len(stack.layers))(*map(self._layer, stack.layers))
        return structs.Stack(layers, len(layers), self._norm(stack.norm))

    def _layer(self, layer: Any) -> structs.Layer:
        """Pack one layer. The projections that read the same input become one matrix."""
        own = layer.self_attention.sublayer
        packed = structs.Layer(
            self_attention=self._attention(layer.self_attention, own.w_q, own.w_k, own.w_v),
            feed_forward=self._feed_forward(layer.feed_forward),
        )
        if hasattr(layer, "cross_attention"):
            cross = layer.cross_attention.sublayer
            packed.cross_attention = self._attention(layer.cross_attention, cross.w_q)
            packed.memory = self._projections(cross.w_k, cross.w_v)
        return packed

    def _attention(self, residual: Any, *projections: nn.Linear) -> structs.Sublayer:
        """Pack an attention that applies these projections to its input."""
        w_o = residual.sublayer.w_o
        return structs.Sublayer(
            norm=self._norm(residual.norm),
            first=self._projections(*projections),
            out=self._linear(self._interleaved(w_o.weight.T).T, w_o.bias),
        )

    def _feed_forward(self, residual: Any) -> structs.Sublayer:
        """Pack a feed-forward network."""
        network = residual.sublayer
        packed = structs.Sublayer(
            norm=self._norm(residual.norm),
            first=self._linear(network.w_1.weight, network.w_1.bias),
            out=self._linear(network.w_2.weight, network.w_2.bias),
        )
        if network.w_up is not None:
            packed.up = self._linear(network.w_up.weight, network.w_up.bias)
        return packed

    def _projections(self, *layers: nn.Linear) -> structs.Linear:
        """Pack projections to queries, keys or values as one layer."""
        weight = torch.cat([self._interleaved(layer.weight) for layer in layers])
        bias = torch.cat([self._interleaved(layer.bias) for layer in layers])
        return self._linear(weight, bias)

    def _interleaved(self, by_head: Tensor) -> Tensor:
        """Reorder the rows (H * K, ...) of the heads, so that a vector holds several heads.

        Each head gets rows of zeros, if it needs them to fill its lanes.
        """
        heads = self.settings.heads
        width = len(by_head) // heads
        grouped = by_head.reshape(heads // self._side_by_side, self._side_by_side, width, -1)
        lanes_of_head = self._lanes // self._side_by_side
        if width % lanes_of_head:
            grouped = F.pad(grouped, (0, 0, 0, -width % lanes_of_head))
        return grouped.transpose(1, 2).reshape(-1, *by_head.shape[1:])

    def _heads(self, network: Any) -> structs.Heads:
        """Describe the layout of the heads, with the tables of any rotary positions in it."""
        heads = self.settings.heads
        d_k, d_v = self.settings.head_widths
        key_places = self._interleaved(torch.arange(1, heads * d_k + 1))  # 0 is padding.
        described = structs.Heads(
            side_by_side=self._side_by_side,
            groups=heads // self._side_by_side,
            key_size=len(key_places),
            value_size=len(self._interleaved(torch.zeros(heads * d_v))),
            scale=d_k**-0.5,
        )
        if rotary := network.encoder.layers[0].self_attention.sublayer.rotary:
            cos, sin = (table[:, 0].repeat(1, heads) for table in (rotary.cos, rotary.sin))
            described.cos = self._address(self._interleaved(cos.T).T)
            described.sin = self._address(self._interleaved(sin.T).T)
            new_places = key_places.argsort()[-heads * d_k :].view(heads, d_k)
            partners = new_places.roll(d_k // 2, 1).flatten()
            described.partners = self._address(self._interleaved(partners))
        return described

    def _output_layer(self, weight: Tensor, bias: Tensor | None) -> structs.Linear:
        """Pack the output layer. The logits that fill up its last panel are minus infinity."""
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        return self._panels(weight, F.pad(bias, (0, -len(bias) % self._panel), value=-math.inf))

    def _linear(self, weight: Tensor, bias: Tensor) -> structs.Linear:
        """Pack a linear layer. The outputs that fill up its last panel are 0."""
        packed = self._panels(weight, F.pad(bias, (0, -len(bias) % self._panel)))
        self.widest = max(self.widest, packed.inputs, packed.outputs)
        return packed

    def _panels(self, weight: Tensor, bias: Tensor) -> structs.Linear:
        """Pack a matrix (outputs, inputs) in panels, with a bias that fills them."""
        outputs = len(bias)
        inputs = weight.shape[1]
        packed = structs.Linear(bias=self._address(bias), inputs=inputs, outputs=outputs)
        together = 4 if self.is_int8 else 1  # inputs, whose weights fill a lane
        if outputs > len(weight) or inputs % together:
            weight = F.pad(weight, (0, -inputs % together, 0, outputs - len(weight)))
        if self.is_int8:
            scales = _int8_scales(weight)
            units = (weight / scales[:, None]).round_()
            packed.scales = self._address(scales)
            packed.sums = self._address(units.sum(1))
            weight = units.to(torch.int8).contiguous().view(torch.int32)
        by_panel = weight.reshape(outputs // self._panel, self._panel, -1)
        packed.panels = self._address(by_panel.transpose(1, 2))
        return packed

    def _norm(self, norm: Any) -> structs.Norm:
        """Describe a LayerNorm, an RMSNorm or an identity."""
        if isinstance(norm, nn.Identity):
            return structs.Norm()
        bias = getattr(norm, "bias", None)
        return structs.Norm(self._address(norm.weight), self._address(bias), norm.eps)

    def _address(self, tensor: Tensor | None) -> int | None:
        """Return where a tensor's values lie in order, and keep them there."""
        if tensor is None:
            return None
        self._tensors.append(tensor.detach().contiguous())
        return self._tensors[-1].data_ptr()


def _int8_scales(weight: Tensor) -> Tensor:
    """Return what one unit of each row's weights is worth in int8.

    A processor without VNNI adds the products of two neighbouring inputs in 16 bits. That cannot
    overflow if neither of their weights, nor the sum of the two, is beyond 128 units.
    """
    pair_sums = weight[:, 0::2] + weight[:, 1::2]
    largest = torch.maximum(weight.abs().amax(1), pair_sums.abs().amax(1))
    return largest.clamp_min(1e-30) / 127  # Rounding both weights may add one unit.
