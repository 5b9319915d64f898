"""The integers of Kafka's records, and of the frame around a Protobuf message."""

import io


def read_zigzag(source: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := source.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return (value >> 1) ^ -(value & 1)
    raise ValueError("a number is cut short, or too long")
