"""Creation of the back end of a GPU. Only this loads PyTorch, which is optional."""

from dgd_mpi.backend.base import Backend
from dgd_mpi.errors import InputError


def create_cuda_backend(local_rank: int, hostname: str) -> Backend:
    """Return the back end of the process with the index `local_rank` on its machine. The ranks cycle over the GPUs.

    Raises:
        InputError: PyTorch or a GPU is missing on `hostname`.
    """
    try:
        import torch
    except ImportError:
        raise InputError(
            f"--device cuda requires PyTorch, which is not installed on {hostname}; "
            "run pip install 'dgd-mpi[gpu]', or omit --device"
        ) from None
    if not torch.cuda.is_available():
        raise InputError(
            f"--device cuda requires a GPU, and PyTorch {torch.__version__} finds none on {hostname}; "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES, or omit --device"
        )
    from dgd_mpi.backend.pytorch import TorchBackend

    return TorchBackend(f"cuda:{local_rank % torch.cuda.device_count()}")
