"""A causal transformer over a user's ratings."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, relu, scaled_dot_product_attention

GAPS, PLACES = 24, 16  # steps on a logarithmic scale: up to some years, and some thousand ratings
DEVIATION = 0.05  # of the first vectors
GAIN = 4.0  # of the tokens, over what the layers add to them


def vectors(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * DEVIATION)


class Layer(nn.Module):
    """Attention and a small network, each normalized first. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.network_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        for last in (self.mix, self.down):
            nn.init.zeros_(last.weight)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        parts = self.query_key_value(self.attention_norm(x)).unflatten(2, (3, bias.shape[1], -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(relu(self.up(self.network_norm(x))))


class Transformer(nn.Module):
    """token = item * scale[level] + shift[level] + gap since the last + place in the history.

    Attention falls off as a power of the distance, at another rate in each head.
    """

    distance_bias: Tensor

    def __init__(
        self, levels: int, width: int, layers: int, heads: int, length: int, dropout: float
    ) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(levels, width)), vectors(levels, width)
        self.gap, self.place = vectors(GAPS + 1, width), vectors(PLACES, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(layers))
        self.norm, self.dropout = nn.LayerNorm(width), dropout
        distance = torch.arange(length)[:, None] - torch.arange(length)
        bias = -1.5 * torch.logspace(0, -1, heads)[:, None, None] * distance.clamp(min=0).log1p()
        self.register_buffer(
            "distance_bias", bias.masked_fill(distance < 0, -math.inf)[None], False
        )

    def forward(self, item: Tensor, level: Tensor, time: Tensor, first: Tensor) -> Tensor:
        """The state after each rating: [windows, length, width], as the `item` vectors are.

        `level` and `time` are [windows, length]. `first` ratings lie before each window.
        """
        seconds = (time[:, 1:] - time[:, :-1]).clamp(min=0).float()
        gap = pad((1.2 * seconds.log1p()).ceil().long().clamp(max=GAPS - 1), (1, 0), value=GAPS)
        place = first[:, None] + torch.arange(time.shape[1], device=time.device)
        place = (2 * place.float().log1p()).long().clamp(max=PLACES - 1)
        x = item * embedding(level, self.scale) + embedding(level, self.shift)
        x = GAIN * (x + embedding(gap, self.gap) + embedding(place, self.place))
        if self.training and self.dropout:  # several times faster than nn.Dropout on the CPU
            x = x * ((torch.rand_like(x) >= self.dropout) / (1 - self.dropout))
        for layer in self.layers:
            x = layer(x, self.distance_bias[..., : x.shape[1], : x.shape[1]])
        return self.norm(x)
