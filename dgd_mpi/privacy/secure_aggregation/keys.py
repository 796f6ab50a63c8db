"""X25519 key exchange, pairwise masks from AES-CTR, and authenticated encryption with AES-GCM.

Keys are ephemeral, and all primitives come from the `cryptography` package. Public keys cross the tree unsigned, so
the scheme is secure against honest-but-curious agents, but not against an agent that modifies what it relays.
"""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from dgd_mpi.comm.codec import decode_message, encode_message
from dgd_mpi.comm.transport import Transport
from dgd_mpi.errors import MalformedMessageError
from dgd_mpi.utils.arrays import Array, iter_block_slices

MASK_PEERS_PER_SIDE = 2
KEY_BYTES, NONCE_BYTES = 16, 12
MASK_BLOCK_WORD_COUNT = 1 << 14  # masks are generated in blocks that fit in the CPU cache

_ZERO_BLOCK = memoryview(bytes(8 * MASK_BLOCK_WORD_COUNT))


def list_mask_peers(agent: int, agent_count: int) -> list[int]:
    """Return the agents that share masks with `agent`: the nearest indices modulo `agent_count`, whatever the graph.

    Colluding agents learn at most the sum over each connected component that remains of this peer graph without them.
    Disconnecting it takes 2 * MASK_PEERS_PER_SIDE colluders, and is impossible with at most
    2 * MASK_PEERS_PER_SIDE + 1 agents.
    """
    offsets = range(-MASK_PEERS_PER_SIDE, MASK_PEERS_PER_SIDE + 1)
    return sorted({(agent + offset) % agent_count for offset in offsets} - {agent})


def _list_key_peers(agent: int, agent_count: int) -> Iterable[int]:
    """Return the agents that share a secret with `agent`: its mask peers, and the root for encrypted messages."""
    return {0, *list_mask_peers(agent, agent_count)} if agent else range(1, agent_count)


class AgentKeys:
    """One agent's mask keystreams and ciphers.

    Args:
        agent: The index of this agent.
        agent_count: The number of agents in the network.
        private_key: This agent's private key.
        public_keys: The raw public keys of its mask peers and the root, by agent index. The root needs all of them.
    """

    def __init__(
        self, agent: int, agent_count: int, private_key: X25519PrivateKey, public_keys: Mapping[int, bytes]
    ) -> None:
        shared_secrets = {
            peer: private_key.exchange(X25519PublicKey.from_public_bytes(key)) for peer, key in public_keys.items()
        }

        def derive_key(peer: int, context: bytes) -> bytes:
            return HKDF(SHA256(), KEY_BYTES, salt=None, info=b"dgd_mpi " + context).derive(shared_secrets[peer])

        # Both peers read the same keystream and never rewind it, so no mask is reused.
        self._keystreams = [
            (agent < peer, Cipher(algorithms.AES(derive_key(peer, b"mask")), modes.CTR(bytes(16))).encryptor())
            for peer in list_mask_peers(agent, agent_count)
        ]
        self._aead_ciphers = {peer: AESGCM(derive_key(peer, b"seal")) for peer in shared_secrets if 0 in (agent, peer)}
        self._keystream_buffer = bytearray(len(_ZERO_BLOCK) + 16)  # `update_into` requires one extra cipher block

    def _generate_masks(self, like: Array) -> Iterator[tuple[bool, Array]]:
        """Yield, for each peer, whether this agent adds the mask (the peer then subtracts it), and the next mask."""
        for is_added, keystream in self._keystreams:
            keystream.update_into(_ZERO_BLOCK[: like.nbytes], self._keystream_buffer)
            yield is_added, np.frombuffer(self._keystream_buffer, f"<i{like.itemsize}", len(like))

    def mask_words(self, words: Array) -> None:
        """Mask the 1-D int32 or int64 array `words` in place. Addition wraps around, so each word becomes uniform."""
        for block_slice in iter_block_slices(len(words), MASK_BLOCK_WORD_COUNT):
            block = words[block_slice]
            for is_added, mask in self._generate_masks(block):
                (np.add if is_added else np.subtract)(block, mask, out=block)

    def mask_big_integer(self, number: int, byte_count: int) -> int:
        """Return `number` masked for a sum that wraps around at `byte_count` bytes."""
        for is_added, keystream in self._keystreams:
            mask = int.from_bytes(keystream.update(bytes(byte_count)), "little")
            number += mask if is_added else -mask
        return number

    def encrypt_value(self, value: Any, receiver: int) -> bytes:
        """Encode `value` and encrypt it for `receiver`. Either this agent or `receiver` must be the root."""
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._aead_ciphers[receiver].encrypt(nonce, encode_message(value), None)

    def decrypt_message(self, message: bytes, sender: int) -> Any:
        """Return the value in a `message` that `sender` encrypted for this agent."""
        try:
            plaintext = self._aead_ciphers[sender].decrypt(message[:NONCE_BYTES], message[NONCE_BYTES:], None)
        except (InvalidTag, ValueError) as error:
            raise MalformedMessageError.from_cause(sender, "its authentication tag is invalid") from error
        return decode_message(plaintext, sender)


def exchange_keys(transport: Transport) -> list[AgentKeys]:
    """Return new keys for each local agent of `transport`, after one reduce and one scatter. Collective."""
    agent_count = transport.size
    private_keys = {agent: X25519PrivateKey.generate() for agent in transport.agents}
    local_public_keys = [{agent: key.public_key().public_bytes_raw()} for agent, key in private_keys.items()]
    all_public_keys = transport.reduce(local_public_keys, operator.or_)
    peer_keys_by_agent = None
    if all_public_keys is not None:
        peer_keys_by_agent = [
            {peer: all_public_keys[peer] for peer in _list_key_peers(agent, agent_count)}
            for agent in range(agent_count)
        ]
    return [
        AgentKeys(agent, agent_count, private_keys[agent], peer_keys)
        for agent, peer_keys in zip(transport.agents, transport.scatter(peer_keys_by_agent), strict=True)
    ]
