"""Growth of the feature count beyond the search's limit, for as long as doubling it lowers the validation error."""

from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.data.moments import compute_total_weight
from dgd_mpi.data.sampling import RowSampler
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.methods import METHODS
from dgd_mpi.models.kernel.config import KernelConfig
from dgd_mpi.models.kernel.local_risks import build_local_risks
from dgd_mpi.models.kernel.preconditioning import FeatureSpaceFactory
from dgd_mpi.models.kernel.search.model_space import ModelSpace
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Objective
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.splitter import Fold
from dgd_mpi.training.loop import run_iterations
from dgd_mpi.training.validation import Validator


@dataclass(frozen=True, eq=False)
class FeatureGrower:
    """Compares feature counts by least squares on a sample of one fold, without a Gram matrix.

    More rows would favour the larger model, so a gain on the sample holds on the whole table.

    Attributes:
        fold: The training and validation rows, before the column transform.
        sampler: Samples the rows, and holds the network.
        precision: The value of --precision.
        config: The hyperparameters.
    """

    fold: Fold
    sampler: RowSampler
    precision: str
    config: KernelConfig

    def grow_features(self, model_space: ModelSpace) -> ModelSpace:
        """Return `model_space` with as many features as pay, or unchanged if its count is final. Collective."""
        config, network, dataset = self.config.growth, self.sampler.network, self.fold.training
        max_count = min(config.max_feature_count, dataset.row_count / max(config.min_rows_per_feature, network.size))
        while model_space.build_larger_map and (count := 2 * model_space.feature_map.feature_count) <= max_count:
            larger_space = replace(model_space, feature_map=model_space.build_larger_map(count))
            sample = self.sampler(dataset, config.sample_rows_per_feature * count)
            loss, larger_loss = (self._compute_validation_loss(space, sample) for space in (model_space, larger_space))
            if loss <= config.min_error_ratio * larger_loss:
                break
            model_space = larger_space
        return model_space

    def _compute_validation_loss(self, model_space: ModelSpace, sample: ShardedDataset) -> float:
        """Train on `sample` by conjugate gradients, and return the lowest validation loss of the evaluated steps."""
        network, mu, transform = (
            self.sampler.network,
            model_space.hyperparameters.whitening_mu,
            model_space.column_transform,
        )
        assert mu and transform
        sample_mu = mu * self.fold.training.row_count / sample.row_count
        hyperparameters = replace(model_space.hyperparameters, whitening_mu=sample_mu, uses_block_basis=True)
        trial_space = replace(model_space, hyperparameters=hyperparameters)
        space = FeatureSpaceFactory(
            trial_space, self.precision, True, self.sampler, self.config.preconditioner
        ).build_space(sample)
        objective = Objective(network.size, compute_total_weight(sample, network))
        risk = build_local_risks(sample.map_inputs(transform), space, objective, "recompute")
        validator = Validator(self.fold.validation.map_inputs(transform), space, objective.loss, network)
        method, gossip, iteration, local_losses = METHODS["cg"](), Gossip(network), 0, []
        state = method.init(risk.create_zero_iterates(), risk, gossip)
        for end_iteration in self.config.growth.evaluation_iterations:
            state, iteration = run_iterations(method, state, risk, gossip, 0.0, 0.0, iteration, end_iteration)
            local_losses.append(validator.evaluate_shared_iterate(state["w"][0])[:, -1])
        return float(network.aggregator.allreduce_sum(Purpose.ERRORS, np.transpose(local_losses)).min())
