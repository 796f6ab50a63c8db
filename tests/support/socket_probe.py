"""usage: socket_probe.py listen|connect ADDRESS BYTES

Print the seconds in which two hosts exchange a message over a plain socket, which measures the link without MPI.
"""

import socket
import sys
import time

PORT = 5001
WARMUP_EXCHANGE_COUNT = 4
TIMED_EXCHANGE_COUNT = 20


def exchange_messages(connection, byte_count, exchange_count):
    for _ in range(exchange_count):
        connection.sendall(bytes(byte_count))
        assert len(connection.recv(byte_count, socket.MSG_WAITALL)) == byte_count


def main(role, address, byte_count):
    if role == "listen":
        with socket.create_server((address, PORT)) as server:
            print("listening", flush=True)
            connection = server.accept()[0]
    else:
        connection = socket.create_connection((address, PORT))
    with connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        exchange_messages(connection, int(byte_count), WARMUP_EXCHANGE_COUNT)
        start_time = time.perf_counter()
        exchange_messages(connection, int(byte_count), TIMED_EXCHANGE_COUNT)
        print((time.perf_counter() - start_time) / TIMED_EXCHANGE_COUNT)


if __name__ == "__main__":
    main(*sys.argv[1:])
