"""The Python interface of the evaluate command."""

import warnings
from typing import Any

from dgd_mpi.config.data import ParseSettings
from dgd_mpi.errors import InputError, UnfamiliarInputWarning
from dgd_mpi.pipeline.evaluate import EvaluationRequest, evaluate_distributed, evaluate_locally
from dgd_mpi.reporting.run import Run
from dgd_mpi.utils.threads import limit_blas_threads


def score(
    model: Any, data: Any, targets: Any = None, comm: Any = None, *, sample_weight: Any = None, **options: Any
) -> dict[str, Any]:
    """Compute the metrics of a model on labelled rows, overall and per site.

    Inputs that differ from the training distribution are scored, with an `UnfamiliarInputWarning`.

    Args:
        model: A run, a model, a fitted estimator, or the path of an output directory or of its model.npz.
        data: With `targets`, the inputs, with shape `(row_count, column_count)`. Without it, data that includes the
            target columns: a path, a file pattern, a data frame, or a dict with one table per site.
        targets: The targets, with shape `(row_count,)` or `(row_count, target_count)`.
        comm: An mpi4py communicator. If it is given, the call is collective: each rank passes its local rows, and no
            row leaves its rank. By default, all rows are scored in this process.
        sample_weight: Weights with shape `(row_count,)`. It requires `targets`; otherwise use `weight_column`.
        **options: The flags of the evaluate command with underscores: `level`, `site`, `site_column`,
            `weight_column`, `group_column`, `keep_value`, `topology`, `privacy`, `missing`, `decimal` and `date_order`.

    Returns:
        The object that `evaluate --json` prints. It has "rows", "rmse", "mae" and "r2"; for a classifier also
        "log_loss", "accuracy" and "auc"; the metrics of a constant prediction under "baseline"; and per-site metrics
        under "sites".

    Raises:
        InputError: The model, the data or an option is invalid.

    Example:
        >>> import numpy as np
        >>> import dgd_mpi
        >>> inputs = np.random.default_rng(0).uniform(-2, 2, (500, 2))
        >>> targets = np.sin(inputs[:, 0]) + inputs[:, 1]
        >>> run = dgd_mpi.fit(inputs[:400], targets[:400], simulate=4, n_features=32)
        >>> metrics = dgd_mpi.score(run, inputs[400:], targets[400:])
        >>> metrics["rows"], metrics["rmse"] < metrics["baseline"]["rmse"]
        (100, True)
    """
    parse_keywords = {name: options.pop(name) for name in ParseSettings.get_options() if name in options}
    parse_settings = ParseSettings(**parse_keywords)
    if targets is not None:
        data = (data, targets) if sample_weight is None else (data, targets, sample_weight)
    elif sample_weight is not None:
        raise InputError("sample_weight requires targets; for a table that includes the targets, give weight_column")
    model_or_path = model.model if isinstance(model, Run) else getattr(model, "model_", model)
    request = EvaluationRequest(model_or_path, data, parse_settings=parse_settings, **options)
    warning_messages: list[str] = []
    with limit_blas_threads():
        if comm is None:
            metrics = evaluate_locally(request, warning_messages.append)
        else:
            from dgd_mpi.network.mpi.world import World

            with World(comm) as world:
                metrics = evaluate_distributed(request, world, warning_messages.append)
    for message in warning_messages:
        warnings.warn(message, UnfamiliarInputWarning, stacklevel=2)
    return metrics
