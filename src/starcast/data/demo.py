"""Synthetic ratings for trying Starcast without a download."""

import numpy as np
import pyarrow as pa

from starcast.data.table import Table, from_arrow

_GENRES = np.array(["Action", "Comedy", "Documentary", "Drama", "Horror", "Romance"])


def generate(users: int = 800, items: int = 400, density: float = 0.12) -> dict[str, Table]:
    """Ratings from 1 to 5 drawn from a rank-4 ordinal model with year and genre effects."""
    rng = np.random.default_rng(0)
    year = rng.integers(1980, 2021, items)
    genres = rng.random((items, len(_GENRES))) < 0.3
    item_bias = rng.normal(0, 0.4, items) + (2000 - year) / 50
    item_bias += genres @ np.linspace(-0.4, 0.4, len(_GENRES))
    taste = rng.normal(0, 0.6, (users, 4)) @ rng.normal(0, 0.6, (4, items))
    latent = rng.normal(0, 0.5, (users, 1)) + item_bias + taste + rng.normal(0, 0.7, taste.shape)

    chance = density * rng.lognormal(-0.25, 0.5, (users, 1)) * rng.lognormal(0, 0.5, items)
    user, item = np.nonzero(rng.random(chance.shape) < chance)
    rating = 1 + np.searchsorted([-2.0, -1.1, -0.1, 1.0], latent[user, item])
    catalogue = {
        "item": np.arange(items) + 1,
        "title": [f"Synthetic film {n + 1} ({y})" for n, y in enumerate(year)],
        "genres": ["|".join(_GENRES[own]) for own in genres],
    }
    ratings = {"user": user + 1, "item": item + 1, "rating": rating}
    return {
        "ratings": from_arrow("the synthetic demo", pa.table(ratings)),
        "items": from_arrow("the synthetic demo's items", pa.table(catalogue)),
    }
