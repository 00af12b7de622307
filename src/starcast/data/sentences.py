"""Texts as the vectors of a sentence model from Hugging Face."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from starcast.errors import StarcastError, require


@cache
def _model(name: str) -> Any:
    advice = "data.text_model needs the text extra: pip install '.[text]' in a clone"
    require(find_spec("sentence_transformers"), advice)
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise StarcastError(f"cannot load the text model {name}: {str(error)[:300]}") from error


def embedded(name: str, texts: Sequence[str]) -> np.ndarray:
    """Of unit length, and zero for an empty text."""
    vectors = _model(name).encode(
        [*texts], normalize_embeddings=True, show_progress_bar=len(texts) > 999
    )
    return (vectors * np.array([bool(text) for text in texts])[:, None]).astype(np.float32)
