"""The attention kernels' dropout mask, written out. It follows csrc/attention.h bit for bit."""

import torch
from torch import Tensor

_WORD = 2**32 - 1


def dropout_factors(
    seed: Tensor, edges: int, heads: int, dropout: float, dtype: torch.dtype
) -> Tensor:
    """What each weight is multiplied by, 0 or 1 / (1 - dropout), as (*seed.shape, edges, heads)."""
    seed = seed[..., None, None]
    edge = torch.arange(edges, device=seed.device)[:, None]
    key = _scramble((_scramble((edge ^ seed) & _WORD) + (seed >> 32) + (edge >> 32)) & _WORD)
    draw = _scramble((torch.arange(heads, device=seed.device) * 0x61C88647 + key) & _WORD) >> 8
    kept = (draw >= int(dropout * 2**24)).to(dtype)
    return kept if dropout == 1 else kept * (1 / (1 - dropout))


def _scramble(x: Tensor) -> Tensor:
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & _WORD
    x = ((x ^ (x >> 15)) * 0x735A2D97) & _WORD
    return x ^ (x >> 15)
