"""Memory requirements are summed over the ranks that share a machine or a limit."""

from contextlib import nullcontext

import pytest

from dgd_mpi import InputError
from dgd_mpi.network.host_info import HostInfo
from dgd_mpi.network.memory import validate_available_memory


@pytest.mark.parametrize(
    ("second_hostname", "second_machine_id", "free_bytes", "limit_bytes", "is_sufficient"),
    [
        pytest.param("b", "two", 10, None, True, id="separate_machines"),
        pytest.param("b", "one", 10, None, False, id="shared_machine"),
        pytest.param("b", "one", 90, 10, True, id="separate_limits"),
        pytest.param("a", "one", 90, 10, False, id="shared_limit"),
    ],
)
def test_validate_available_memory_sums_over_shared_pool(
    second_hostname, second_machine_id, free_bytes, limit_bytes, is_sufficient
):
    hosts = [
        HostInfo("a", "one", frozenset([0]), free_bytes, limit_bytes),
        HostInfo(second_hostname, second_machine_id, frozenset([0]), free_bytes, limit_bytes),
    ]
    with nullcontext() if is_sufficient else pytest.raises(InputError, match="Use less"):
        validate_available_memory([6, 6], hosts, "rows", "Use less")
