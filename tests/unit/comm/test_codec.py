"""The message codec: round trips, values that cannot be sent, and malformed messages."""

import contextlib
import dataclasses
import pickle
import struct
import sys
from collections import Counter, defaultdict
from pathlib import Path

import msgpack
import numpy as np
import pytest

from dgd_mpi.comm.codec import _MARKERS, _Tag, count_message_bytes, decode_message, encode_message
from dgd_mpi.errors import InputError, InterruptedRunError, MalformedMessageError, mark_confidential
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.io.table import Column
from dgd_mpi.network.host_info import HostInfo
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.sites import ComparedErrors
from dgd_mpi.utils.timers import PhaseTimer

HOST = HostInfo("node", "machine", frozenset({0, 1}), 1 << 40, None)
MATRIX = np.arange(24.0).reshape(4, 6)
INSTANCE, ARRAY = _MARKERS[_Tag.INSTANCE], _MARKERS[_Tag.ARRAY]


@dataclasses.dataclass
class ForeignRecord:
    count: int


def round_trip(value):
    message = encode_message(value)
    assert len(message) == count_message_bytes(value)
    return decode_message(message, 1)


def build_message(document, data=b""):
    """Return a message with any MessagePack `document`, following the documented layout."""
    packed = msgpack.packb(document)
    return struct.pack("<Q", len(packed)) + packed + bytes(-(8 + len(packed)) % 16) + data


@pytest.mark.parametrize(
    "value",
    [
        [None, True, -3, 1 << 200, -(1 << 64), 0.1, float("inf"), float("nan"), -0.0, "é\udcff", b"\0", "", []],
        {(1, "a"): [(), (2,)], 3: {4.5: None}, frozenset({1}): {2}},
        [Counter(a=2), range(1, 9, 2), Path("a/b")],
        [np.float64(0.1), np.float32(0.1), np.int8(-1), np.uint64(1 << 63), np.True_, np.str_("ab"), np.str_("")],
        [np.datetime64("2020-01-02"), np.timedelta64(3, "ms")],
        [HOST, Purpose.HOSTS, {Purpose.COUNTS: ComparedErrors._make(range(len(ComparedErrors._fields)))}],
    ],
)
def test_round_trip_preserves_values_and_types(value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        MATRIX,
        MATRIX.T,
        MATRIX[::2, ::-3],
        MATRIX.astype(">i4"),
        MATRIX > 3,
        np.array(2.5, np.float16),
        np.empty((0, 3)),
        np.array(["a", "bcd"]),
        np.array(["2020-01-02"], "M8[s]"),
        np.array([["a", None], [1 << 70, (1, 2)]], object),
    ],
)
def test_round_trip_preserves_arrays(array):
    _, decoded = round_trip([np.ones(3, np.uint8), array])
    np.testing.assert_array_equal(decoded, array, strict=True)
    assert (decoded.flags.fnc, decoded.flags.aligned, decoded.flags.writeable) == (array.flags.fnc, True, True)


def test_decoded_array_is_view_of_writable_message():
    message = encode_message(MATRIX)
    assert np.shares_memory(decode_message(message, 1), np.asarray(message))
    assert decode_message(bytes(message), 1).flags.writeable


def test_round_trip_recomputes_cached_properties():
    matrix = gossip_matrix("path", 3)
    assert matrix.graph.tree_depth == 2
    graph = round_trip(matrix).graph
    assert "tree_depth" not in vars(graph)
    assert graph.tree_depth == 2


def test_round_trip_preserves_error_class_and_redacts_message():
    errors = round_trip([InputError(f"cell {mark_confidential('Ada')}"), InterruptedRunError("stopped")])
    assert repr(errors) == "[InputError('cell (withheld)'), InterruptedRunError('stopped')]"


def create_column_with_extra_attribute():
    column = Column(np.zeros(1))
    column.label = "x"
    return column


@pytest.mark.parametrize(
    ("value", "expected_text"),
    [
        (ForeignRecord(1), "ForeignRecord"),
        (PhaseTimer(), "PhaseTimer"),
        (ValueError(), "ValueError"),
        (defaultdict(list), "defaultdict"),
        (np.array([len], object), "builtin_function"),
        (np.zeros(1, [("a", float)]), "V8"),
        (create_column_with_extra_attribute(), "attribute 'label'"),
    ],
)
def test_encode_rejects_unsupported_value(value, expected_text):
    with pytest.raises(TypeError, match=f"cannot send.*{expected_text}"):
        encode_message({"nested": [value]})


@pytest.mark.parametrize("operation", ["broadcast", "gather", "scatter", "reduce"])
def test_simulator_rejects_unsupported_value(operation):
    arguments = [[ForeignRecord(1)] * 2, *[max] * (operation == "reduce")]
    with pytest.raises(TypeError, match=r"cannot send.*ForeignRecord"):
        getattr(Simulator(gossip_matrix("path", 2)), operation)(*arguments)


@pytest.mark.parametrize(
    "class_name",
    [
        "colorsys:rgb_to_hls",
        "dgd_mpi_other.module:Record",
        "dgd_mpi.__main__:main",
        "dgd_mpi.missing:Record",
        "dgd_mpi.network.host_info:Path",
        "dgd_mpi.network.host_info:Purpose",
        "dgd_mpi.network.host_info:os.getcwd",
        "dgd_mpi.network.host_info:get_local_host_info",
        "dgd_mpi.utils.timers:PhaseTimer",
    ],
)
def test_decode_rejects_undeclared_class(monkeypatch, class_name):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with pytest.raises(MalformedMessageError, match=r"is not a top-level|No module named 'dgd_mpi\.missing'"):
        decode_message(build_message([INSTANCE, class_name]), 1)
    assert "colorsys" not in sys.modules


@pytest.mark.parametrize(
    "message",
    [
        b"",
        pickle.dumps([1, 2, 3]),
        build_message(1, bytes(16)),
        build_message([1, ARRAY]),
        build_message(msgpack.ExtType(99, b"")),
        build_message([ARRAY, "|O8", [1], "C", 0], bytes(8)),
        build_message([ARRAY, "<f8", [1 << 40], "C", 0], bytes(8)),
        build_message([ARRAY, "<f8", [-1], "C", 0], bytes(8)),
        build_message([ARRAY, "<f8", [1], "C", -8], bytes(8)),
        build_message([INSTANCE, "dgd_mpi.network.host_info:HostInfo", "node"]),
        build_message([INSTANCE, "dgd_mpi.privacy.purposes:Purpose", "__class__"]),
    ],
    ids=lambda message: message.hex()[:60],
)
def test_decode_rejects_malformed_message(message):
    with pytest.raises(MalformedMessageError, match=r"rank 3 sent a malformed message: \S"):
        decode_message(message, 3)


def test_decode_raises_only_malformed_message_error_on_corruption():
    message = bytes(encode_message([HOST, (MATRIX[:1], np.int8(1)), {2: range(3)}, np.array([None]), 1 << 70]))
    for index in range(len(message)):
        with pytest.raises(MalformedMessageError):
            decode_message(message[:index], 1)
        for bit in range(8):
            with contextlib.suppress(MalformedMessageError):
                decode_message(message[:index] + bytes([message[index] ^ 1 << bit]) + message[index + 1 :], 1)
