"""The `RatingKernel` beside the Triton kernels. None of it is fused yet."""

from starcast.kernels.reference_ratings import (
    add_term,
    draw_latent,
    follow,
    moments,
    update_effect,
    weights,
)

__all__ = ["add_term", "draw_latent", "follow", "moments", "update_effect", "weights"]
