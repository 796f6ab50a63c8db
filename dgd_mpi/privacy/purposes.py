"""The inventory of statistics that leave an agent."""

from enum import Enum


class Purpose(Enum):
    """Why a statistic crosses the network. Each value describes what is sent, as in docs/privacy.md."""

    HOSTS = "host names, process ids, cores and free memory"
    HEADERS = "file paths and column names"
    COUNTS = "row and subject counts: per site in plaintext, and per column, fold or class only as sums"
    COLUMN_KINDS = (
        "for each column, the counts of its numbers, durations, strings, and dates with and without a zone, "
        "and of the sites that read strings or only numbers in it"
    )
    DEPENDENCE = "counts and rank differences that detect subjects, dates and similarity between adjacent rows"
    COLUMN_MOMENTS = (
        "means, variances, magnitudes and products of columns and targets; how many targets are negative, 1 or above "
        "1; how many sites are sorted by a column, or constant in it"
    )
    DEALING = "for one table that every rank can read: its row hashes, and the columns that partition or link its rows"
    LABELS = (
        "subject counts by prefixes of a category's unsalted hash, and then each frequent category's salted hash, or "
        "its text if it is public; for a class target, counts that show whether it holds proportions"
    )
    LABEL_EFFECTS = "for each category of a high-cardinality column, its subject count, row count and residual sum"
    LANDMARKS = (
        "the subject count, mean and covariance of each component of the mixture that landmarks are drawn from; "
        "under `--privacy none`, sampled rows for rank 0"
    )
    FEATURE_MOMENTS = "second moments of features and targets, for the search and the whitening"
    METRIC_GRADIENT = "gradients with respect to the metric"
    CUTS = "the splits that a site proposes for a tree, and the summed magnitude of all rows' gradients"
    CELLS = "for rank 0: subject counts by bin, leaf and gradient size, and noised sums of leaves with enough subjects"
    CURVATURE = "the maximum curvature of any site's risk"
    ITERATES = (
        "the mean iterate and the vectors that `cg` aggregates, as sums; under gossip, each agent's iterates for its "
        "neighbours, and its last for rank 0"
    )
    ERRORS = "error sums and histograms; under gossip, their range over sites; each site's errors, for rank 0"
    IMPORTANCE = "summed changes in the predictions when a column is permuted"
    NOISY_SUMS = (
        "under --epsilon, and in place of all other statistics: counts, gradient sums and error sums with noise"
    )
    CHECKPOINT = "for rank 0: each agent's state and errors, and a sum of row hashes; whether older hashes still match"
    PROGRESS = "iteration rates, times and clock readings, stop requests, and error messages with cell values redacted"
