# Gives every container all of the host's NVIDIA GPUs. launch/docker.sh adds it to compose.yaml if DGD_MPI_GPU=1.
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}
  # Triton loads libraries from its cache, and /scratch is not executable.
  tmpfs: ["/triton:mode=1777,exec"]
  environment:
    TRITON_CACHE_DIR: /triton

services:
  head: *gpu
  worker: *gpu
