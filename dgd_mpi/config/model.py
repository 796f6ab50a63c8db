"""Settings for the feature map and the training objective."""

from dataclasses import dataclass

from dgd_mpi.config.options import NON_NEGATIVE, POSITIVE, SettingsGroup, ValueRange, define_setting

DEFAULT_FEATURE_COUNT = 1024
MAX_FEATURE_COUNT = 131_072
DEFAULT_TWEEDIE_POWER = 1.5


# fmt: off
@dataclass(frozen=True)
class FeatureSettings(SettingsGroup):
    """The kernel, its feature map and the whitening preconditioner."""

    title = "features"
    features: str | None = define_setting(str, None, None,
        "feature map (default: landmarks; linear for the synthetic problem)",
        choices=("landmarks", "fourier", "linear"))
    n_features: int | None = define_setting(int, None, "D",
        "number of features (default: by validation error; at most 2048 below a million rows), "
        "or dimension of the synthetic problem (default: 64)",
        valid_range=ValueRange(f"from 1 to {MAX_FEATURE_COUNT:,}", lambda value: 1 <= value <= MAX_FEATURE_COUNT))
    kernel: str | None = define_setting(str, None, None,
        "kernel function (default: selected on validation rows)",
        choices=("gaussian", "laplace", "matern", "polynomial", "linear"))
    gamma: float | None = define_setting(float, None, "G",
        "kernel coefficient on standardised columns (laplace uses the Euclidean distance); "
        "disables the kernel search and metric learning",
        valid_range=POSITIVE)
    metric: str = define_setting(str, "learned", None,
        "distance metric of the kernel; learned allows metric learning in the search",
        choices=("learned", "euclidean"))
    whitening: float | None = define_setting(float, None, "MU",
        "regularisation mu of the whitening (default: selected on validation rows)",
        valid_range=POSITIVE)
    precision: str = define_setting(str, "auto", None,
        "floating-point type of the features; auto uses float32 where it does not affect accuracy",
        choices=("auto", "float64", "float32"))

    def resolve_feature_kind(self, is_synthetic: bool) -> str:
        """Return the kind of feature map: "landmarks", "fourier" or "linear". `is_synthetic` selects the default."""
        if self.kernel == "linear" or (is_synthetic and not self.features and not self.kernel):
            return "linear"
        return self.features or "landmarks"


@dataclass(frozen=True)
class ObjectiveSettings(SettingsGroup):
    """The loss, the ridge penalty and the computation of gradients."""

    title = "objective"
    loss: str = define_setting(str, "auto", None,
        "loss function; auto is squared, or logistic for a string target; logistic is for class labels, "
        "poisson for counts, and tweedie for non-negative targets with many zeros",
        choices=("auto", "squared", "huber", "logistic", "poisson", "tweedie"))
    tweedie_power: float | None = define_setting(float, None, "P",
        "variance power of the Tweedie loss: the variance is proportional to mean^P (default: 1.5)",
        valid_range=ValueRange("above 1 and below 2", lambda value: 1 < value < 2))
    huber_delta: float | None = define_setting(float, None, "DELTA",
        "residual at which the Huber loss becomes linear, in the target's units (default: from the target's scale)",
        valid_range=POSITIVE)
    ridge: float = define_setting(float, 0.0, "LAMBDA",
        "L2 penalty: add LAMBDA/2 |w|^2 to half the mean squared error",
        valid_range=NON_NEGATIVE)
    batch_size: int | None = define_setting(int, None, "B",
        "minibatch size of each agent's stochastic gradient (default: all rows)",
        valid_range=POSITIVE)
    gradient: str = define_setting(str, "auto", None,
        "compute each gradient from stored feature rows, from a cached Gram matrix, or from features that are "
        "recomputed in every pass; auto selects by cost and memory",
        choices=("auto", "rows", "gram", "recompute"))

    @property
    def is_classification(self) -> bool:
        return self.loss == "logistic"

    @property
    def has_log_link(self) -> bool:
        return self.loss in ("poisson", "tweedie")

    def find_gram_incompatible_flag(self) -> str:
        """Return a flag that prevents computing gradients from a Gram matrix, or ""."""
        return f"--loss {self.loss}" if self.loss not in ("auto", "squared") else self.find_set_flag("batch_size")
