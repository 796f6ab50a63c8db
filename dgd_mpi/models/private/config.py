"""The hyperparameters of differentially private training. None of them affects the guarantee."""

import math
from dataclasses import dataclass

MAX_DEPTH = 7  # a leaf index must fit in an int8


@dataclass(frozen=True)
class BudgetShares:
    """How the budget's rho is divided.

    Attributes:
        unit_counts: Of the whole budget, for the number of units at each agent.
        test_scores: Of the whole budget, for the scores on --test if it is given.
        target_histograms: Of the rest, as are the following. The trees get what these leave.
        input_histograms: For the quantiles of the numeric inputs.
        screening: For the ranks of categories and the relevance of each column.
        clip_bound: For the fraction of clipped residuals, over all rounds.
        means: For the mean target and the mean residual.
    """

    unit_counts: float = 0.015
    test_scores: float = 0.1
    target_histograms: float = 0.02
    input_histograms: float = 0.045
    screening: float = 0.14
    clip_bound: float = 0.02
    means: float = 0.025

    @property
    def trees(self) -> float:
        return 1 - self.target_histograms - self.input_histograms - self.screening - self.clip_bound - self.means


@dataclass(frozen=True)
class PrivateConfig:
    """The hyperparameters. Several scale with the signal: the noisy unit count over the noise of the whole budget.

    Attributes:
        shares: The division of the budget.
        validation_fraction: The default of --validation.
        histogram_cell_count: The cells of a numeric column's histogram, in each pass.
        histogram_pass_count: Each pass after the first puts its cells at the quantiles of the one before.
        min_cell_significance: A histogram's cell counts as empty below this many standard deviations of noise.
        min_missing_significance: The same for the missing values that get an indicator column.
        bin_count: The maximum number of bins of a numeric column.
        screening_cell_count: The cells into which screening merges those bins.
        uniform_split_fraction: The fraction of splits whose column is uniform, and not in proportion to its gain.
        reference_signal: The signal at which `tree_count`, `depth` and `clipped_fraction` apply.
        tree_count: The number of trees.
        tree_count_exponent: It grows with the signal to this power.
        tree_count_range: Its limits.
        depth: The depth of the trees.
        depth_per_doubling: Its increase when the signal doubles.
        clipped_fraction: The fraction of regression residuals to clip. It falls with the square root of the signal.
        initial_clip_bound: The first bound of those residuals, as a multiple of the target's spread.
        clip_update_count: How often the clip bound is adapted to that fraction.
        count_weight: The size of a row's contribution to a leaf's count, relative to that of a clipped gradient.
        learning_rate: The multiplier of each Newton step.
        noise_shrinkage: The multiple of the noise's standard deviation that is added to the count of each leaf.
        class_noise_shrinkage: The same for classes, whose gradients are small relative to their bound.
        l2_penalty: The count that is added as well, whatever the noise.
        averaged_fraction: The model is the mean of the ensembles after each of this last fraction of the rounds.
        mean_clip_multiple: The clip bound for the mean target, which is the baseline, as a multiple of its spread.
        bias_clip_multiple: The clip bound for the final mean residual, as a multiple of the last clip bound.
    """

    shares: BudgetShares = BudgetShares()
    validation_fraction: float = 0.1
    histogram_cell_count: int = 16
    histogram_pass_count: int = 3
    min_cell_significance: float = 1.5
    min_missing_significance: float = 3.0
    bin_count: int = 32
    screening_cell_count: int = 4
    uniform_split_fraction: float = 0.45
    reference_signal: float = 2000.0
    tree_count: int = 350
    tree_count_exponent: float = 0.35
    tree_count_range: tuple[int, int] = (10, 800)
    depth: float = 5.0
    depth_per_doubling: float = 0.6
    clipped_fraction: float = 0.2
    initial_clip_bound: float = 1.3
    clip_update_count: int = 8
    count_weight: float = 0.3
    learning_rate: float = 0.7
    noise_shrinkage: float = 26.0
    class_noise_shrinkage: float = 55.0
    l2_penalty: float = 20.0
    averaged_fraction: float = 0.4
    mean_clip_multiple: float = 8.0
    bias_clip_multiple: float = 6.0

    def compute_tree_count(self, signal: float) -> int:
        """Return the number of trees for `signal`."""
        tree_count = round(self.tree_count * (signal / self.reference_signal) ** self.tree_count_exponent)
        return min(max(tree_count, self.tree_count_range[0]), self.tree_count_range[1])

    def compute_depth(self, signal: float) -> int:
        """Return the depth of the trees for `signal`."""
        return min(
            max(round(self.depth + self.depth_per_doubling * math.log2(signal / self.reference_signal)), 1), MAX_DEPTH
        )

    def compute_clipped_fraction(self, signal: float) -> float:
        """Return the fraction of residuals to clip for `signal`. Clipping more adds bias and removes noise."""
        return min(self.clipped_fraction * math.sqrt(self.reference_signal / signal), 2 * self.clipped_fraction)
