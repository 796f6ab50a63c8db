"""Access to the kernel trainer inside a whole run."""

from dataclasses import replace

from dgd_mpi.models.kernel.trainer import KernelTrainer


def record_kernel_fits(monkeypatch, config=None):
    """Return a list that receives the `FitResult` and the `SiteData` of each kernel fit.

    If `config` is given, it replaces the trainer's `KernelConfig`, which no setting can change.
    """
    fits, original_fit = [], KernelTrainer.fit

    def record_fit(trainer, site_data, splitter, context):
        fit_result = original_fit(replace(trainer, config=config or trainer.config), site_data, splitter, context)
        fits.append((fit_result, site_data))
        return fit_result

    monkeypatch.setattr(KernelTrainer, "fit", record_fit)
    return fits
