"""scikit-learn's implementation of each kernel, with the coefficient `GAMMA`."""

from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

GAMMA = 0.4
REFERENCE_KERNELS = {
    "gaussian": lambda x, z: rbf_kernel(x, z, gamma=GAMMA),
    "laplace": Matern(1 / GAMMA, nu=0.5),
    "matern": Matern(1 / GAMMA, nu=1.5),
    "polynomial": lambda x, z: polynomial_kernel(x, z, degree=3, gamma=GAMMA, coef0=1),
}
