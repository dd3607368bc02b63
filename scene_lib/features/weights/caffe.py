"""The arrays in a .caffemodel file. It is a protocol buffer, so reading one runs no code."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

# Field numbers in caffe.proto: a network's layers and a layer's blobs, in the present format and the older one.
LAYER_AND_BLOB_FIELDS = ((100, 7), (2, 6))
BLOB_DATA_FIELD = 5


def read_blobs(path: Path) -> list[np.ndarray]:
    """Return each layer's weights and then its biases, flattened, in the network's order."""
    network = memoryview(path.read_bytes())
    return [
        np.frombuffer(bytearray().join(_iterate_fields(blob, BLOB_DATA_FIELD)), "<f4")
        for layer_field, blob_field in LAYER_AND_BLOB_FIELDS
        for layer in _iterate_fields(network, layer_field)
        for blob in _iterate_fields(layer, blob_field)
    ]


def _iterate_fields(message: memoryview, field_number: int) -> Iterator[memoryview]:
    """Yield the payloads of the length-delimited fields of `message` that have `field_number`."""
    offset = 0
    while offset < len(message):
        key, offset = _read_varint(message, offset)
        # The low three bits are the wire type: 0 is a varint, 1 has 64 bits, 2 is length-delimited, 5 has 32 bits.
        match key & 7:
            case 0:
                length, offset = 0, _read_varint(message, offset)[1]
            case 1:
                length = 8
            case 2:
                length, offset = _read_varint(message, offset)
            case 5:
                length = 4
            case _:
                raise ValueError("it is not a Caffe model")
        if offset + length > len(message):
            raise ValueError("it is truncated, or not a Caffe model")
        if key == field_number << 3 | 2:
            yield message[offset : offset + length]
        offset += length


def _read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    """Decode the varint at `offset`, and return it with the offset that follows it."""
    value = 0
    for index, byte in enumerate(message[offset : offset + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, offset + index + 1
    raise ValueError("it is truncated, or not a Caffe model")
