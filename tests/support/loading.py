"""Loading the encoded rows that a run would train on, without training."""

from dgd_mpi.config.data import HoldOutSettings
from dgd_mpi.loading.loader import Loader
from dgd_mpi.loading.site_data import encode_sites


def load_sites_from_files(path, settings, network, is_classification=False, seed=0, **hold_out):
    loader = Loader(settings, HoldOutSettings(**hold_out), network, is_classification, seed)
    return encode_sites(loader.load_files(path), settings, network)


def load_sites_from_arrays(inputs, targets, settings, network, is_classification=False, **hold_out):
    loader = Loader(settings, HoldOutSettings(**hold_out), network, is_classification)
    return encode_sites(loader.load_arrays(inputs, targets), settings, network)
