"""Rows of a .npy file. Their fields are the columns' numbers, and the empty name for all of them."""

from typing import TYPE_CHECKING

import numpy as np

from stream_wkm.formats.base import Faults

if TYPE_CHECKING:
    from stream_wkm.formats.time_field import TimeField


class ArrayBlock:
    named = False

    def __init__(self, array: np.ndarray) -> None:
        self.array = array.reshape(len(array), -1)

    def __len__(self) -> int:
        return len(self.array)

    def fields(self) -> dict[str, bool]:
        return dict.fromkeys(map(str, range(self.array.shape[1])), True)

    def length(self, name: str) -> int:
        return 0 if name else self.array.shape[1]

    def numbers(self, name: str, length: int) -> tuple[np.ndarray, Faults]:
        return self.array[:, int(name) : int(name) + 1] if name else self.array, {}

    def times(self, name: str, reader: TimeField) -> tuple[np.ndarray, Faults]:
        return reader.numbers(self.array[:, int(name)].astype(float))

    def text(self, row: int) -> bytes:
        return str(self.array[row].tolist()).encode()
