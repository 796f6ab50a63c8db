"""Creates the loss function that the settings select, and fits the scale of the targets for it."""

from dgd_mpi.config.model import DEFAULT_TWEEDIE_POWER, ObjectiveSettings
from dgd_mpi.errors import InputError
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import HuberLoss, LogisticLoss, Loss, PoissonLoss, SquaredLoss, TweedieLoss
from dgd_mpi.preprocessing.target_scaling import TargetScale


def _validate_non_negative_targets(loss_name: str, site_data: SiteData, network: Network) -> None:
    for agent, targets in zip(network.agents, site_data.dataset.get_targets(), strict=True):
        for target_name, negative_count in zip(site_data.encoding.target_names, (targets < 0).sum(axis=0), strict=True):
            if negative_count:
                raise InputError(
                    f"{site_data.agent_names[agent]}: the target {target_name!r} has negative values, and "
                    f"--loss {loss_name} requires non-negative counts or amounts. Correct the values, or omit --loss."
                )


def fit_target_scale(settings: ObjectiveSettings, is_plain: bool, site_data: SiteData, network: Network) -> TargetScale:
    """Fit the scaling of the targets that suits the loss. Collective.

    Args:
        settings: Selects the loss.
        is_plain: Whether --plain disables preprocessing, which leaves the targets unscaled.
        site_data: The rows, with the targets in their original units.
        network: The agents.

    Raises:
        InputError: The loss has a log link and a target is negative.
    """
    dataset = site_data.dataset
    if settings.has_log_link:
        network.run_with_error_propagation(lambda: _validate_non_negative_targets(settings.loss, site_data, network))
    if is_plain or settings.is_classification:
        return TargetScale.create_identity(dataset.output_count)
    if settings.has_log_link:
        return TargetScale.fit_log_link(dataset, network)
    return (TargetScale.fit_robust if settings.loss == "huber" else TargetScale.fit_standard)(dataset, network)


def create_loss(settings: ObjectiveSettings, site_data: SiteData, target_scale: TargetScale, network: Network) -> Loss:
    """Create the loss for the scaled targets. Collective.

    Args:
        settings: Selects the loss and its parameter.
        site_data: The rows. The default Huber delta is a third of the robust spread of their targets.
        target_scale: The result of `fit_target_scale`.
        network: The agents.
    """
    if settings.loss == "huber":
        unscaled_delta = settings.huber_delta or TargetScale.fit_robust(site_data.dataset, network).spread / 3
        return HuberLoss(unscaled_delta / target_scale.spread)
    if settings.loss == "tweedie":
        return TweedieLoss(settings.tweedie_power or DEFAULT_TWEEDIE_POWER)
    return {"logistic": LogisticLoss(), "poisson": PoissonLoss()}.get(settings.loss, SquaredLoss())
