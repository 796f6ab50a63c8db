"""The kite graph, and a writer for edge lists and weight matrices."""

import numpy as np

KITE_EDGE_LIST = "0 1\n0 2\n1 2\n2 3\n"
KITE_EDGES = [[0, 1], [0, 2], [1, 2], [2, 3]]
KITE_METROPOLIS_MATRIX = np.array([[5, 4, 3, 0], [4, 5, 3, 0], [3, 3, 3, 3], [0, 0, 3, 9]]) / 12


def write_graph_file(directory, content, name="graph.txt"):
    """Write `content`, and return the path as a string. An array is saved as .npy or as text, according to `name`."""
    path = directory / name
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif name.endswith(".npy"):
        np.save(path, content)
    else:
        np.savetxt(path, content, fmt="%.6f", delimiter=",")
    return str(path)
