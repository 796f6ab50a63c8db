"""Capturing the messages of a simulated run, and extracting the floats in them."""

import io
import pickle

import numpy as np

from dgd_mpi.network.simulator import Simulator

GOSSIP_METHOD_NAMES = "mix", "mix_encoded", "exchange_rows", "start_mix", "world_allreduce"


def extract_floats(value):
    """Return the floats in the pickle of `value` as flat arrays: each array in C and Fortran order, then scalars."""
    arrays, scalars = [], []

    class FloatCollector(pickle.Pickler):
        def persistent_id(self, item):
            if isinstance(item, float | np.floating):
                scalars.append(item)
            elif isinstance(item, np.ndarray) and item.dtype.kind == "f":
                arrays.extend([item.flatten(), item.flatten("F")])
            else:
                return None
            return 0

    FloatCollector(io.BytesIO()).dump(value)
    return [*arrays, np.array(scalars)]


class MessageCapture:
    """Records every message that crosses an edge in the simulator, with masking and encryption enabled.

    Attributes:
        payloads: The pickled messages.
        channels: Those that carried a message, out of "tree" (collectives) and "gossip".
    """

    def __init__(self, monkeypatch):
        self.payloads = []
        self.channels = set()
        monkeypatch.setattr(
            Simulator, "message_hook", lambda _, sender, receiver, message: self._record("tree", message)
        )
        for name in GOSSIP_METHOD_NAMES:
            monkeypatch.setattr(Simulator, name, self._wrap_gossip_method(getattr(Simulator, name)))

    def _record(self, channel, message):
        self.channels.add(channel)
        self.payloads.append(pickle.dumps(message))

    def _wrap_gossip_method(self, method):
        def record_call(network, message, *arguments):
            self._record("gossip", message)
            return method(network, message, *arguments)

        return record_call

    def extract_floats(self):
        return [array for payload in self.payloads for array in extract_floats(pickle.loads(payload))]
