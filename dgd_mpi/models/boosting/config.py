"""The hyperparameters of the boosted trees. Every agent of a network must use an equal configuration."""

from dataclasses import dataclass, field
from itertools import pairwise

from dgd_mpi.backend import SPLIT_CANDIDATE_COUNT

MAX_DEPTH = 16  # a leaf index is a uint16


@dataclass(frozen=True)
class BinningConfig:
    """How columns are derived and quantised to bins."""

    edge_sample_row_count: int = 32_768  # rows from which the bin edges are estimated
    asinh_range: tuple[float, float] = (-8.1, 7.9)  # asymmetric, so that 0 (a missing value) is never an edge
    refinement_pass_count: int = 10  # rounds of counts that refine a column's histogram
    subinterval_count: int = 4  # equal parts into which a pass divides an interval
    max_interval_fraction: float = 1 / 600  # of the subjects; an interval that holds this many is divided
    min_bin_size_growth: float = 1.1  # factor on the minimum bin size while a column has too many bins
    category_sample_row_count: int = 262_144  # rows from which categories are ranked by mean target
    category_smoothing: float = 10.0  # in subjects; shrinks a category's mean target towards the overall mean
    category_block_row_count: int = 4096  # rows whose category codes are extracted at once
    max_oblique_feature_count: int = 12  # principal components that residual boosting may split on; 0 disables
    max_pca_column_count: int = 128  # numeric columns that enter the principal components
    min_pca_edge_count: int = 8  # a column with fewer bin edges is excluded from them


@dataclass(frozen=True)
class PrivacyConfig:
    """The clipping and the noise of the leaf sums, and the preference for small models. Off under --privacy none."""

    max_error_increase: float = 0.01  # of a component's validation error, from its noise and its smaller size together
    model_size_share: float = 0.5  # of that allowance, at most, that a smaller model may cost
    gap_standard_error_count: float = 2.0  # added to the measured generalisation gap, which then rarely is too low
    min_gap_fraction: float = 0.05  # of the validation loss; bounds the noise of a model that hardly overfits
    clip_update_period: int = 4  # rounds between estimates of the clip bounds, each of which costs one round trip


@dataclass(frozen=True)
class SplitSamplingConfig:
    """How a site samples the rows and the candidate splits for a tree that it proposes."""

    proposal_row_fraction: float = 1 / 32  # of the network's rows, so that a proposal costs less than its leaf sums
    proposal_row_count_range: tuple[int, int] = (1000, 16_000)  # bounds on the resulting number of rows
    adaptive_sampling_fraction: float = 0.6  # of the candidates, sampled by their column's split count; 0 disables
    split_count_decay: float = 0.98  # per round, of each column's split count
    prior_split_count: float = 20.0  # the initial sum of the split counts
    inherited_candidate_count: int = 26  # candidates that reuse the columns of a high-gain tree; 0 disables
    inheritance_period: int = 2  # one tree in this many has inherited candidates
    parent_tree_fraction: float = 0.25  # of the last round's trees, by gain, whose columns can be inherited
    max_random_split_fraction: float = 0.15  # expected fraction of random cross-site splits, at most; 0 disables

    def __post_init__(self) -> None:
        if not 0 <= self.inherited_candidate_count <= SPLIT_CANDIDATE_COUNT:
            raise ValueError(
                f"inherited_candidate_count must be from 0 to {SPLIT_CANDIDATE_COUNT}, "
                f"got {self.inherited_candidate_count}"
            )


@dataclass(frozen=True)
class DepthCandidate:
    """One tree depth of the search. Within its bounds, the depth grows with the number of subjects."""

    min_depth: int
    max_depth: int
    max_bitmask_shift: int = 4  # a bit-mask split reads one of this many leading bits of the bin index

    def __post_init__(self) -> None:
        if not 1 <= self.min_depth <= self.max_depth <= MAX_DEPTH:
            raise ValueError(
                f"expected 1 <= min_depth <= max_depth <= {MAX_DEPTH}, "
                f"got min_depth={self.min_depth} and max_depth={self.max_depth}"
            )


# Shallow trees suit noisy targets. Fine bit masks suit a column in which each value has a separate effect.
SHALLOW_TREES = DepthCandidate(5, 5)
MEDIUM_TREES = DepthCandidate(8, 8, max_bitmask_shift=8)
DEEP_TREES = DepthCandidate(11, 13)


@dataclass(frozen=True)
class TreeShapeConfig:
    """The tree shapes that the search compares, as functions of the number of subjects."""

    depth_candidates: tuple[DepthCandidate, ...] = (SHALLOW_TREES, MEDIUM_TREES, DEEP_TREES)  # omit one to disable it
    target_leaf_subject_count: float = 20.0  # a candidate's depth gives leaves of about this size, within its bounds
    trees_per_round: int = 16  # a round averages its trees, which reduces the variance of the leaf values
    large_leaf_trees_per_round: int = 4  # used instead if the leaves are large, and thus have less variance
    large_leaf_subject_count: float = 400.0  # the mean leaf size from which leaves count as large
    use_bitmask_splits: bool = True  # also try splits that send alternating ranges of bins to each branch
    bitmask_fraction_range: tuple[float, float] = (0.2, 0.35)  # of the candidates; on few rows they win by chance
    bitmask_subject_count_range: tuple[int, int] = (30_000, 250_000)  # over which that fraction is interpolated

    def __post_init__(self) -> None:
        # The depth is part of a booster's checkpoint key, so no two candidates may reach the same one.
        bounds = sorted((candidate.min_depth, candidate.max_depth) for candidate in self.depth_candidates)
        if not bounds or any(first[1] >= second[0] for first, second in pairwise(bounds)):
            raise ValueError(f"depth_candidates must be one or more disjoint depth ranges, got {bounds}")


@dataclass(frozen=True)
class DepthSearchConfig:
    """The early stopping and pruning of the search, and the limits on the final model."""

    # The round counts after which the trials are evaluated. The last one ends the search.
    evaluation_rounds: tuple[int, ...] = (0, 2, 4, 6, 9, 12, 16, 20, 25, 32, 40, 50, 64, 80, 100, 128, 160, 200, 240)
    min_round_count: int = 16  # no trial stops earlier because of its loss
    min_relative_gain: float = 0.003  # a trial continues if the second half of its rounds reduced the loss by more
    min_time_split_relative_gain: float = 0.015  # the same on a time split, where small gains rarely carry over
    max_final_round_count: int = 270  # of a booster that is refitted on all rows
    max_model_bytes: int = 40_000_000  # of the final model's leaf values

    def __post_init__(self) -> None:
        rounds = self.evaluation_rounds
        if not rounds or rounds[0] != 0 or any(first >= second for first, second in pairwise(rounds)):
            raise ValueError(f"evaluation_rounds must increase strictly from 0, got {rounds}")


@dataclass(frozen=True)
class BoostingConfig:
    """Everything about the boosted trees. No flag sets any of it."""

    use_standalone_trees: bool = True  # boost from the mean target
    use_residual_boosting: bool = True  # boost from the initial scores, which in a blend are the kernel model's
    learning_rate: float = 1.6  # per round, divided among its trees; they fit the same residuals, so stable below 2
    initial_learning_rate: float = 0.16  # of the first round; small, for datasets on which few rounds are best
    warmup_round_count: int = 20  # each round adds learning_rate over this, up to learning_rate; 0 disables
    l2_regularization: float = 5.0  # on the leaf values, in units of the mean Hessian of one row
    max_delta_step: float = 2.0  # bounds the Newton step, unless the link is the identity
    binning: BinningConfig = field(default_factory=BinningConfig)
    privacy: PrivacyConfig = field(default_factory=PrivacyConfig)
    split_sampling: SplitSamplingConfig = field(default_factory=SplitSamplingConfig)
    tree_shape: TreeShapeConfig = field(default_factory=TreeShapeConfig)
    depth_search: DepthSearchConfig = field(default_factory=DepthSearchConfig)

    def compute_learning_rate(self, round_index: int) -> float:
        """Return the learning rate of the round `round_index`, counted from 0."""
        if not self.warmup_round_count:
            return self.learning_rate
        increase = self.learning_rate * round_index / self.warmup_round_count
        return min(self.learning_rate, self.initial_learning_rate + increase)
