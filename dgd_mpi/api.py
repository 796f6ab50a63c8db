"""The Python interface for training. Its keywords are the flags of the train command, with underscores."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import scipy.linalg  # noqa: F401 (its BLAS must be loaded before its threads can be limited)

from dgd_mpi.cli.runner import log
from dgd_mpi.comm.launcher import detect_launcher, disable_ucx
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import InputError
from dgd_mpi.pipeline.problem import InputArrays
from dgd_mpi.pipeline.settings_validation import validate_array_input_settings
from dgd_mpi.pipeline.train import run_job
from dgd_mpi.reporting.run import Run
from dgd_mpi.training.hooks import Hooks, Observer
from dgd_mpi.utils.threads import limit_blas_threads

PerSiteValues = Sequence[Any] | Mapping[Any, Any]


def fit(
    inputs: Any,
    targets: Any,
    comm: Any = None,
    *,
    sample_weight: Any = None,
    observer: Observer | None = None,
    **settings: Any,
) -> Run:
    """Train a model on in-memory data, on MPI ranks or in the simulator.

    Under MPI the call is collective: each rank passes its local rows and the same settings, and receives the same
    model. With `simulate=N`, the rows are instead partitioned among N agents in this process, by default at random.

    Args:
        inputs: A 2-D array, a nested list, a dict of columns or a data frame (pandas, polars, Arrow), with shape
            `(row_count, column_count)`. It may contain strings, dates and missing values.
        targets: The targets, with shape `(row_count,)` or `(row_count, target_count)`. Strings are class labels; for
            numeric class labels, pass `loss="logistic"`.
        comm: An mpi4py communicator with one rank per agent. The default is all ranks of the MPI job, or one agent
            if there is no job. It cannot be combined with `simulate`.
        sample_weight: Non-negative weights with shape `(row_count,)`. A weight of 2 counts as two copies of the row.
        observer: Called at each evaluation step as `observer(record, iterates, create_model)`. `record` is the
            step's row of the history, `iterates` has one row per agent in this process, and `create_model` converts
            one iterate to a model.
        **settings: The flags of the train command with underscores, such as `step_size=0.1`. Nothing is printed
            unless `quiet=False`, and nothing is written unless `out` names an output directory.

    Returns:
        The finished run, with its `model`, `report`, `history` and `iterates`.

    Raises:
        InputError: The data or a setting is invalid.
        DivergenceError: The iterates diverged.
        InterruptedRunError: `wall_time` expired. Continue with `resume=True` and the same `out`.

        Under MPI, these are raised on every rank. Any other exception, including one from `observer`, aborts the job.

    Example:
        >>> import numpy as np
        >>> import dgd_mpi
        >>> inputs = np.random.default_rng(0).uniform(-2, 2, (400, 2))
        >>> targets = np.sin(inputs[:, 0]) + inputs[:, 1]
        >>> run = dgd_mpi.fit(inputs, targets, simulate=4, topology="ring", n_features=32)
        >>> run.predict(inputs[:5]).shape
        (5,)
    """
    if settings.get("simulate") is None and comm is None and not _is_in_mpi_job():
        settings["simulate"] = 1
    return _run_training(InputArrays([inputs], [targets], [sample_weight]), comm, observer, settings)


def fit_sites(
    inputs: PerSiteValues,
    targets: PerSiteValues,
    *,
    sample_weight: PerSiteValues | None = None,
    observer: Observer | None = None,
    **settings: Any,
) -> Run:
    """Train a model in the simulator, with one agent per site.

    Args:
        inputs: One table per site, each with shape `(site_row_count, column_count)` and of a type that `fit` accepts.
            In a dict, the keys are the site names. In a list, sites are identified by their index.
        targets: The targets of each site, with shape `(site_row_count,)` or `(site_row_count, target_count)`, as a
            list in the order of `inputs` or as a dict with the same keys.
        sample_weight: The weights of each site, with shape `(site_row_count,)`, as a list or a dict like `targets`.
        observer: As for `fit`.
        **settings: As for `fit`. `simulate` is set to the number of sites.

    Returns:
        The finished run. Its `predict` takes a site name or index as `site`.

    Raises:
        InputError: The arguments do not cover the same sites. Other errors are as for `fit`.

    Example:
        >>> import numpy as np
        >>> import dgd_mpi
        >>> oslo, rome = np.random.default_rng(0).uniform(-2, 2, (2, 200, 2))
        >>> inputs = {"Oslo": oslo, "Rome": rome}
        >>> targets = {"Oslo": np.sin(oslo[:, 0]), "Rome": np.sin(rome[:, 0]) + 2}
        >>> run = dgd_mpi.fit_sites(inputs, targets, n_features=32)
        >>> run.predict(rome, site="Rome").shape
        (200,)
    """
    site_keys = list(inputs) if isinstance(inputs, Mapping) else range(len(inputs))
    arrays = InputArrays(
        _order_by_site(inputs, site_keys, "inputs"),
        _order_by_site(targets, site_keys, "targets"),
        None if sample_weight is None else _order_by_site(sample_weight, site_keys, "weights"),
        list(map(str, site_keys)) if isinstance(inputs, Mapping) else None,
    )
    return _run_training(arrays, None, observer, settings | {"simulate": len(inputs)})


def run(comm: Any = None, *, observer: Observer | None = None, **settings: Any) -> Run:
    """Train a model as the train command does: on the files in `data`, or without it on the synthetic problem.

    Collective, unless `simulate=N` is given.

    Args:
        comm: An mpi4py communicator with one rank per agent. The default is `MPI.COMM_WORLD`. It cannot be combined
            with `simulate`.
        observer: As for `fit`.
        **settings: As for `fit`, including the flags that select files, such as `data="train.csv"` and
            `target="price"`.

    Returns:
        The finished run. Errors are as for `fit`.

    Example:
        >>> import dgd_mpi
        >>> run = dgd_mpi.run(simulate=4, topology="ring", samples_per_agent=100, n_features=8)
        >>> run.iterates.shape
        (4, 8)
    """
    return _run_training(None, comm, observer, settings)


def _build_settings(keywords: dict[str, Any], arrays: InputArrays | None) -> Settings:
    settings = Settings.from_keywords(**{"quiet": True} | keywords)
    if arrays is not None:
        validate_array_input_settings(settings)
    return settings


def _run_training(arrays: InputArrays | None, comm: Any, observer: Observer | None, keywords: dict[str, Any]) -> Run:
    hooks = Hooks(log, observer=observer)
    with limit_blas_threads():
        if keywords.get("simulate") is not None:
            if comm is not None:
                raise InputError(f"give either comm or simulate={keywords['simulate']!r}, not both")
            return run_job(_build_settings(keywords, arrays), None, hooks, arrays)
        if "mpi4py.MPI" not in sys.modules:
            disable_ucx()  # unlike a command, the caller already has its rows in memory when MPI is initialised
        from dgd_mpi.network.mpi.world import World, get_validated_comm_world

        # The settings are validated inside the world, so that an error on one rank is raised on all of them.
        with World(get_validated_comm_world() if comm is None else comm) as world:
            return run_job(_build_settings(keywords, arrays), world, hooks, arrays)


def _order_by_site(values: PerSiteValues, site_keys: Sequence[Any], description: str) -> list[Any]:
    """Return `values` as a list in the order of `site_keys`. `description` names the values in error messages."""
    if len(values) != len(site_keys) or not len(site_keys):
        raise InputError(
            f"there are inputs for {len(site_keys)} sites and {description} for {len(values)}; give both for each site"
        )
    if not isinstance(values, Mapping):
        return list(values)
    if missing_keys := [key for key in site_keys if key not in values]:
        raise InputError(
            f"there are no {description} for the site {missing_keys[0]!r}; use the same keys as for the inputs"
        )
    return [values[key] for key in site_keys]


def _is_in_mpi_job() -> bool:
    """Return whether this process is a rank of an MPI job, without initialising MPI."""
    mpi = sys.modules.get("mpi4py.MPI")
    return detect_launcher() is not None or (mpi is not None and mpi.Is_initialized() and mpi.COMM_WORLD.Get_size() > 1)
