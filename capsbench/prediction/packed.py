"""Hold many masks in little memory."""

import zlib

import numpy as np


class PackedMask:
    """A mask that stays compressed until NumPy asks for it."""

    def __init__(self, mask: np.ndarray) -> None:
        self._shape, self._bytes = mask.shape, zlib.compress(mask.tobytes(), 1)

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self._bytes), np.uint8).reshape(self._shape)
