"""The tree passes on the CPU. Importing their compiled loops loads numba, so each method imports them when called."""

from dgd_mpi.backend.base import TreePasses
from dgd_mpi.utils.arrays import Array


class CpuTreePasses(TreePasses):
    """Delegates to `tree_inference` and `tree_training`. Prediction loads only the first."""

    def initialize_compiler(self) -> None:
        import numba

        numba.core.registry.cpu_target.target_context.refresh()

    def load_tree_passes(self) -> None:
        from dgd_mpi.backend import tree_training  # noqa: F401 (importing it compiles or loads every loop)

    def fill_bin_indices(self, values: Array, edges: Array, edge_counts: Array, bins: Array) -> None:
        from dgd_mpi.backend import tree_inference

        tree_inference.fill_bin_indices(values, edges, edge_counts, bins)

    def accumulate_tree_scores(
        self, bins: Array, splits: Array, leaf_values: Array, leaf_scales: Array, scores: Array
    ) -> None:
        from dgd_mpi.backend import tree_inference

        tree_inference.accumulate_tree_scores(bins, splits, leaf_values, leaf_scales, scores)

    def select_splits(
        self, row_major_bins: Array, gradients: Array, row_indices: Array, candidates: Array, splits: Array
    ) -> None:
        from dgd_mpi.backend import tree_training

        tree_training.select_splits(row_major_bins, gradients, row_indices, candidates, splits)

    def count_leaf_subjects(
        self, bins: Array, splits: Array, subject_ids: Array, subject_shares: Array, subject_counts: Array
    ) -> None:
        from dgd_mpi.backend import tree_training

        tree_training.count_leaf_subjects(bins, splits, subject_ids, subject_shares, subject_counts)

    def mark_allowed_splits(self, subject_counts: Array, min_subject_count: float, is_split_allowed: Array) -> None:
        from dgd_mpi.backend import tree_training

        tree_training.mark_allowed_splits(subject_counts, min_subject_count, is_split_allowed)

    def fill_group_indices(self, is_split_allowed: Array, group_indices: Array, group_counts: Array) -> None:
        from dgd_mpi.backend import tree_training

        tree_training.fill_group_indices(is_split_allowed, group_indices, group_counts)

    def accumulate_group_sums(
        self,
        bins: Array,
        splits: Array,
        group_indices: Array,
        group_offsets: Array,
        subject_ids: Array,
        subject_shares: Array,
        derivatives: Array,
        clip_bounds: Array,
        group_sums: Array,
    ) -> None:
        from dgd_mpi.backend import tree_training

        tree_training.accumulate_group_sums(
            bins,
            splits,
            group_indices,
            group_offsets,
            subject_ids,
            subject_shares,
            derivatives,
            clip_bounds,
            group_sums,
        )
