ARG DGD_MPI_BASE_IMAGE=python:3.12-slim

FROM ${DGD_MPI_BASE_IMAGE} AS build
ARG DGD_MPI_EXTRAS=mpich
COPY . /source
# Wheels in docker/wheels make the build work offline.
RUN python3 -m venv /opt/dgd-mpi \
    && if [ -d /source/docker/wheels ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/source/docker/wheels; fi \
    && /opt/dgd-mpi/bin/pip install --no-cache-dir "/source[$DGD_MPI_EXTRAS]" \
    && /opt/dgd-mpi/bin/pip uninstall --yes pip setuptools \
    && install -m 755 /source/docker/dgd-* /opt/dgd-mpi/bin

FROM ${DGD_MPI_BASE_IMAGE}
COPY --from=build /opt/dgd-mpi /opt/dgd-mpi
# Disable cross-memory attach: a container forbids it, and MPICH would lose large messages.
ENV PATH=/opt/dgd-mpi/bin:$PATH MPIR_CVAR_CH4_CMA_ENABLE=0
RUN install -d -o 1000 -g 1000 /project
USER 1000:1000
WORKDIR /project
ENTRYPOINT ["dgd-head"]
