import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def limit_blas_to_one_thread():
    with threadpool_limits(1):
        yield
