# One head and DGD_MPI_WORKERS workers. launch/docker.sh sets the variables, runs the head and cleans up.
x-node: &node
  image: dgd-mpi
  pull_policy: never
  user: ${DGD_MPI_USER:-1000:1000}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # An output directory outside the bind mount would be lost with the container. This makes it an error.
  read_only: true
  tmpfs: ["/scratch:mode=1777"]
  shm_size: 1gb  # MPICH uses about 5 MB per rank
  networks: [ranks]
  environment:
    HOME: /scratch
    TMPDIR: /scratch
    DGD_MPI_WORKERS: ${DGD_MPI_WORKERS:-2}
    DGD_MPI_RANKS_PER_NODE: ${DGD_MPI_RANKS_PER_NODE:-1}
    DGD_MPI_NOISE_KEY: ${DGD_MPI_NOISE_KEY:-}

services:
  head:
    <<: *node
    depends_on: [worker]
    volumes:
      - pipes:/pipes
      - type: bind
        source: ${DGD_MPI_PROJECT_DIRECTORY:-${PWD}}
        target: /project

  worker:
    <<: *node
    entrypoint: [dgd-worker]
    deploy:
      replicas: ${DGD_MPI_WORKERS:-2}
    volumes:
      - pipes:/pipes
      - type: bind
        source: ${DGD_MPI_PROJECT_DIRECTORY:-${PWD}}
        target: /project
        read_only: true

networks:
  ranks:
    internal: true

volumes:
  pipes:
    driver_opts: {type: tmpfs, device: tmpfs, o: "mode=1777,size=1m"}
