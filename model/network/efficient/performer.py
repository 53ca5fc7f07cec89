"""Performer, with the positive orthogonal random features of FAVOR+ (Choromanski et al. 2021)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .options import positive

BLOCK = 64  # queries whose causal sums are made together
FLOOR = 1e-6  # under every feature, so that no query's weights sum to zero


class Performer(nn.Module):
    """Linear attention, which approximates the softmax with random features.

    Query i weighs key j by phi(q_i) . phi(k_j), an estimate of exp(q_i . k_j / sqrt(d_k)). So the
    sum of phi(k_j) v_j^T is made once, for all queries. The cost is O(T features).

    The estimate's variance grows exponentially with the length of q and k, so it fails just where
    attention is sharp, and no query learns to single out a neighbour. As in Luo et al. (2021), a
    learned bias for each relative position supplies that. It covers `neighbours` keys on either
    side, and with 0 this is FAVOR+ alone.
    """

    projection: Tensor

    def __init__(
        self, heads: int, d_head: int, max_length: int, features: int = 64, neighbours: int = 4
    ) -> None:
        super().__init__()
        # The projection's rows are each Gaussian, and orthogonal in groups. They are drawn once,
        # from the run's seed, and saved with the weights.
        groups = (positive("features", features) + d_head - 1) // d_head
        q, r = torch.linalg.qr(torch.randn(groups, d_head, d_head))
        directions = (q.mT * r.diagonal(dim1=1, dim2=2).sign()[:, :, None]).flatten(0, 1)
        lengths = torch.randn(features, d_head).norm(dim=1, keepdim=True)
        self.register_buffer("projection", directions[:features] * lengths)
        self.neighbours = neighbours and positive("neighbours", neighbours)
        if neighbours:
            self.log_boost = nn.Parameter(_first_log_boost(heads, max_length, neighbours))

    def features(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """Map q and k to their positive random features, phi(q) and phi(k).

        phi(x) = exp(W x - |x|^2 / 2), for x / d_k^(1/4). A query's own factor cancels. The keys
        are not scaled by their largest, which would bring later ones into earlier sums.
        """
        scale = q.shape[3] ** -0.25
        w = self.projection.T * scale
        halved_squares = k.square().sum(dim=3, keepdim=True) * (scale**2 / 2)
        phi_q = (q @ w).softmax(dim=3) + FLOOR
        phi_k = (k @ w - halved_squares).exp() + FLOOR
        return phi_q, phi_k

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        """Attend from q (B, H, T, K) to k and v (B, H, S, K) through their random features."""
        with torch.autocast(q.device.type, enabled=False):  # half precision would overflow
            q, k = self.features(q.to(self.projection), k.to(self.projection))
            # A last value of 1 gives each query the sum of its weights. Padding has only zeros.
            values = F.pad(v.to(q), (0, 1), value=1) * key_mask[:, None, :, None]
            sums = _causal_sums(q, k, values) if causal else q @ (k.mT @ values)
            if self.neighbours:
                sums = sums + self._boosted_sums(q, k, values, causal)
            return (sums[..., :-1] / sums[..., -1:]).to(v)

    def _boosted_sums(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        """Return what each query's sum gains if a near key's weight grows by its boost times."""
        queries = q.shape[2]
        reach = self.neighbours
        k, v = (F.pad(x, (0, 0, reach, reach))[:, :, -queries - 2 * reach :] for x in (k, v))
        boost = self.log_boost.exp()
        sums = v.new_zeros(())
        for column in range(reach + 1 if causal else 2 * reach + 1):
            shifted = slice(column, column + queries)
            weights = torch.linalg.vecdot(q, k[:, :, shifted]) * boost[:, column, None]
            sums = sums + weights[..., None] * v[:, :, shifted]
        return sums


def _first_log_boost(heads: int, max_length: int, neighbours: int) -> Tensor:
    """Return the log of each head's first boost, for the offsets from -neighbours to neighbours.

    The heads favour the previous and the next key in turn, by as much as all the others weigh.
    """
    offsets = torch.arange(-neighbours, neighbours + 1)
    favourites = 2 * (torch.arange(heads) % 2) - 1
    return math.log(max_length) - (offsets - favourites[:, None]).abs()


def _causal_sums(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Return tril(q k^T) v, each query's weighted sum of the values up to it, in linear time.

    The product is made in full within each block, and by a running sum over the blocks before.
    """
    queries = q.shape[2]
    past = k.shape[2] - queries  # the keys before the first query
    past_sum = (k[:, :, :past].mT @ v[:, :, :past])[:, :, None]
    block = min(BLOCK, queries)
    q, k, v = (_in_blocks(x[:, :, -queries:], block) for x in (q, k, v))
    earlier_sums = torch.cat([past_sum, (k.mT @ v)[:, :, :-1]], dim=2).cumsum(dim=2)
    sums = q @ earlier_sums + (q @ k.mT).tril() @ v
    return sums.flatten(2, 3)[:, :, :queries]


def _in_blocks(x: Tensor, block: int) -> Tensor:
    """Split x (B, H, T, K) into blocks (B, H, blocks, block, K), and pad the last with zeros."""
    padded = F.pad(x, (0, 0, 0, -x.shape[2] % block))
    return padded.reshape(*x.shape[:2], -1, block, x.shape[3])
