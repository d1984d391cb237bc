"""The few fields of XLA's protobuf messages that the reader needs, so that it needs neither JAX nor generated code.

The numbers are those of xplane.proto, hlo.proto and xla_data.proto in OpenXLA.
"""

from typing import Any

from rcclab_analysis.messages import declare

# Each field is (name, number, type). A type in a list is repeated. A map is a repeated pair of key and value.
_MESSAGES: dict[str, list[tuple[str, int, str | list[str]]]] = {
    "XSpace": [("planes", 1, ["XPlane"])],
    "XPlane": [
        ("name", 2, "string"),
        ("lines", 3, ["XLine"]),
        ("event_metadata", 4, ["EventEntry"]),
        ("stat_metadata", 5, ["StatEntry"]),
    ],
    "EventEntry": [("key", 1, "int64"), ("value", 2, "XEventMetadata")],
    "StatEntry": [("key", 1, "int64"), ("value", 2, "XStatMetadata")],
    "XEventMetadata": [("name", 2, "bytes"), ("stats", 5, ["XStat"])],
    "XStatMetadata": [("name", 2, "bytes")],
    "XLine": [("name", 2, "bytes"), ("timestamp_ns", 3, "int64"), ("events", 4, ["XEvent"])],
    "XEvent": [
        ("metadata_id", 1, "int64"),
        ("offset_ps", 2, "int64"),
        ("duration_ps", 3, "int64"),
        ("stats", 4, ["XStat"]),
    ],
    "XStat": [
        ("metadata_id", 1, "int64"),
        ("uint64_value", 3, "uint64"),
        ("int64_value", 4, "int64"),
        ("str_value", 5, "bytes"),
        ("bytes_value", 6, "bytes"),
        ("ref_value", 7, "uint64"),
    ],
    "HloProto": [("module", 1, "HloModule")],
    "HloModule": [("computations", 3, ["HloComputation"]), ("device_assignment", 15, "DeviceAssignment")],
    "DeviceAssignment": [("replica_count", 1, "int32"), ("computation_count", 2, "int32")],
    "HloComputation": [("instructions", 2, ["HloInstruction"]), ("id", 5, "int64")],
    "HloInstruction": [
        ("name", 1, "string"),
        ("opcode", 2, "string"),
        ("shape", 3, "Shape"),
        ("called_computation_ids", 38, ["int64"]),
    ],
    "Shape": [("element_type", 2, "int32"), ("dimensions", 3, ["int64"]), ("tuple_shapes", 4, ["Shape"])],
}


_CLASSES = declare("rcclab_xla.proto", _MESSAGES)
XSpace: Any = _CLASSES["XSpace"]
XPlane: Any = _CLASSES["XPlane"]
HloProto: Any = _CLASSES["HloProto"]
