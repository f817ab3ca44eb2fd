"""The one encoder: a contract's rows, as records or as a frame, become the estimator's matrix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from colonnade.contracts import Description
from colonnade.errors import UsageError
from colonnade.model.encodings import Block, Code, Encoding, Flags, Nested, Vector, learn_encoding

if TYPE_CHECKING:
    from polars import DataFrame

Matrix = NDArray[np.float64]

MAX_COLUMNS = 100_000


class Filling(msgspec.Struct, frozen=True, dict=True):
    """For an estimator that takes no NaN: a gap is the training median, flagged if training had gaps."""

    medians: tuple[float, ...]
    flagged: tuple[int, ...]

    @classmethod
    def learn(cls, blocks: Iterable[Block]) -> Filling:
        medians, flagged = [], []
        for place, column in enumerate(_columns_in(blocks)):
            present = column[~np.isnan(column)]
            medians.append(
                float(np.quantile(present.astype(float), 0.5, method="lower")) if len(present) else 0.0
            )
            if len(present) < len(column):
                flagged.append(place)
        return cls(tuple(medians), tuple(flagged))

    @cached_property
    def _medians(self) -> Matrix:
        return np.array(self.medians)

    def fill(self, matrix: Matrix) -> Matrix:
        gaps = np.isnan(matrix)
        np.copyto(matrix, self._medians, where=gaps)
        return np.concatenate([matrix, gaps[:, self.flagged]], axis=1) if self.flagged else matrix

    def fill_blocks(self, blocks: Iterable[Block]) -> Iterator[Block]:
        place, flagged, flags = 0, set(self.flagged), []
        for block in blocks:
            if isinstance(block, Flags):
                yield block
                place += block.width
                continue
            gaps = np.isnan(block)
            yield np.where(gaps, self.medians[place], block) if gaps.any() else block
            if place in flagged:
                flags.append(gaps)
            place += 1
        yield from flags


class Encoder(msgspec.Struct, frozen=True, dict=True):
    parts: tuple[Encoding, ...]
    filling: Filling | None = None

    @classmethod
    def learn(cls, description: Description, frame: DataFrame, *, codes: bool, takes_nan: bool) -> Encoder:
        fields = description.fields
        encoder = cls(tuple(learn_encoding(field.type, frame[field.name], codes=codes) for field in fields))
        if not 0 < len(encoder.columns) <= MAX_COLUMNS:
            raise UsageError(
                f"{description.name} encodes to {len(encoder.columns):,} columns, and a model takes 1 to "
                f"{MAX_COLUMNS:,}; give the contract numbers, times or categories that repeat"
            )
        return encoder if takes_nan else cls(encoder.parts, Filling.learn(encoder.blocks(frame)))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """A name for each column of the matrix."""
        names = [column for part in self.parts for column in part.columns()]
        flags = [f"{names[place]}.missing" for place in self.filling.flagged] if self.filling else []
        return (*names, *flags)

    @cached_property
    def fixed_lengths(self) -> list[tuple[tuple[str, ...], int]]:
        """The path to each list that had one length throughout training, and that length."""
        return [
            (path, leaf.length)
            for path, leaf in _leaves(self.parts)
            if isinstance(leaf, Vector) and leaf.fixed
        ]

    def coded(self) -> list[bool]:
        """Whether each column holds a category's code."""
        return [isinstance(leaf, Code) for _, leaf in _leaves(self.parts) for _ in leaf.columns()]

    def encode_records(self, records: Iterable[Mapping[str, Any]]) -> Matrix:
        rows = []
        for cells in records:
            row: list[Any] = []
            for part in self.parts:
                row += part.one(cells[part.name])
            rows.append(row)
        matrix = np.array(rows, dtype=np.float64)
        return self.filling.fill(matrix) if self.filling else matrix

    def encode_frame(self, frame: DataFrame) -> Matrix:
        matrix = np.empty((frame.height, len(self.columns)), order="F")
        for place, column in enumerate(_columns_in(self.blocks(frame))):
            matrix[:, place] = column
        return matrix

    def blocks(self, frame: DataFrame) -> Iterable[Block]:
        """The matrix of `encode_frame`, from left to right, without making it."""
        blocks = (block for part in self.parts for block in part.many(frame.get_column(part.name)))
        return self.filling.fill_blocks(blocks) if self.filling else blocks


def _columns_in(blocks: Iterable[Block]) -> Iterator[NDArray[Any]]:
    for block in blocks:
        if isinstance(block, Flags):
            yield from (block.places == place for place in range(block.width))
        else:
            yield block


def _leaves(parts: Iterable[Encoding], *within: str) -> Iterator[tuple[tuple[str, ...], Encoding]]:
    for part in parts:
        path = (*within, part.name)
        yield from _leaves(part.parts, *path) if isinstance(part, Nested) else [(path, part)]
