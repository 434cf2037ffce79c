"""The framing of an event file, and its hyperparameters.

TensorBoard's own writers import boto3 wherever it is installed, which is a tenth of a run's start-up.
"""

import hashlib
import json
import struct
import time
from collections.abc import Mapping
from functools import reduce

from google.protobuf.struct_pb2 import Struct
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData, SessionStartInfo

_CRC32C = [reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte) for byte in range(256)]


def framed(event: bytes) -> bytes:
    """One TFRecord."""
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def hyperparameters(table: Mapping[str, bool | float | str]) -> Summary:
    """Runs with equal tables form one group."""
    (values := Struct()).update(table)
    group = hashlib.sha256(json.dumps(table, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    start = SessionStartInfo(hparams=values.fields, group_name=group, start_time_secs=time.time())
    summary = Summary()
    value = summary.value.add(tag="_hparams_/session_start_info")
    value.metadata.plugin_data.plugin_name = "hparams"
    value.metadata.plugin_data.content = HParamsPluginData(session_start_info=start).SerializeToString()
    value.tensor.dtype = "DT_FLOAT"
    value.tensor.tensor_shape.dim.add(size=0)
    return summary


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC32C[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
