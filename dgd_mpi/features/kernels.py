"""The parameters of each kernel. The back end evaluates a kernel by name and at unit bandwidth, on scaled inputs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kernel:
    """Describes a kernel k(u, z) = profile(s) of the scaled inputs u and z.

    Attributes:
        gamma_exponent: The inputs are multiplied by `scale_factor * gamma**gamma_exponent`.
        scale_factor: The constant in that multiplier.
        is_radial: Whether s is -|u - z|^2. Otherwise it is u.z + 1.
        spectral_degrees_of_freedom: The degrees of freedom of the Student's t distribution that is the kernel's
            spectral density, or None for a normal density.
    """

    gamma_exponent: float
    scale_factor: float = 1.0
    is_radial: bool = True
    spectral_degrees_of_freedom: float | None = None

    def gamma_to_scale(self, gamma: float) -> float:
        """Convert the bandwidth parameter `gamma` to the multiplier of the inputs."""
        return self.scale_factor * gamma**self.gamma_exponent

    def scale_to_gamma(self, scale: float) -> float:
        """Convert `scale`, the multiplier of the inputs, to the bandwidth parameter gamma."""
        return (scale / self.scale_factor) ** (1 / self.gamma_exponent)


KERNELS = {
    "gaussian": Kernel(gamma_exponent=0.5),
    "laplace": Kernel(gamma_exponent=1.0, spectral_degrees_of_freedom=1),
    "matern": Kernel(gamma_exponent=1.0, scale_factor=3**0.5, spectral_degrees_of_freedom=3),
    "polynomial": Kernel(gamma_exponent=0.5, is_radial=False),
}
