"""A column as its distinct texts and each row's code, so that work is done once a text."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.arrays import gather
from starcast.threads import parallel_map, spans


@dataclass(frozen=True, eq=False)
class Coded:
    """Each chunk of rows has its own codes, and for each of them a place among the `values`."""

    chunks: list[tuple[np.ndarray, np.ndarray]]
    values: pa.Array

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> "Coded":
        if pa.types.is_nested(cells.type):  # as it would be saved in a CSV file
            cells = pa.chunked_array([[str(c or "") for c in cells.to_pylist()]], pa.string())
        if not pa.types.is_dictionary(cells.type):
            codes, values = _encoded(cells)
            return cls([(codes, np.arange(len(values)))], values)
        listed = [own.dictionary for own in cells.chunks]
        places, values = _encoded(pa.chunked_array(listed, cells.type.value_type))
        parts = np.split(places, np.cumsum([len(own) for own in listed], dtype=int))
        indices = (own.indices.to_numpy() for own in cells.chunks)
        return cls(list(zip(indices, parts, strict=False)), values)

    def spread(self, table: np.ndarray) -> np.ndarray:
        """From an entry for each of the `values`, to one for each row."""
        starts = np.cumsum([0, *(len(codes) for codes, _ in self.chunks)])
        out = np.empty(starts[-1], table.dtype)

        def fill(numbers: slice) -> None:
            for (codes, places), start in zip(self.chunks[numbers], starts[numbers], strict=True):
                gather(gather(table, places), codes, out[start : start + len(codes)])

        parallel_map(fill, spans(len(self.chunks), 16))
        return out

    @cached_property
    def codes(self) -> np.ndarray:
        return self.spread(np.arange(len(self.values), dtype=np.int32))


def _encoded(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    encoded = pc.dictionary_encode(cells, null_encoding="encode").combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary


def narrowed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A dictionary column with the smallest codes that hold it."""
    size = max((len(own.dictionary) for own in cells.chunks), default=0)
    kind = pa.uint8() if size <= 1 << 8 else pa.uint16() if size <= 1 << 16 else pa.int32()
    return cells.cast(pa.dictionary(kind, cells.type.value_type), safe=False)


def chained(blocks: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """One after the other, with the widest codes that any has."""
    if pa.types.is_dictionary(blocks[0].type):
        widest = max((own.type for own in blocks), key=lambda kind: kind.index_type.bit_width)
        blocks = [own.cast(widest) for own in blocks]
    return pa.chunked_array([chunk for own in blocks for chunk in own.chunks], blocks[0].type)
