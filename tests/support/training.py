"""Loads a small deployment, and trains a bundle on it in this process."""

import time
from dataclasses import replace

import torch
from safetensors.torch import load_file

from tests.support.sgr_examples import ignore_progress
from trailrank.backend.demo.simulation import load_demo_catalog, simulate_events
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.stores import open_bundle_store
from trailrank.backend.training.config import TrainingConfig
from trailrank.backend.training.pipeline import train_bundle
from trailrank.models.sgr.config import SgrConfig

SGR_ONLY_CONFIG = TrainingConfig(600, SgrConfig(steps=12), models=("sgr",))


def load_stores(settings, documents=None, events=None):
    """Store `documents` and `events`, by default the demo's, and return `settings`."""
    with open_local_services(settings) as services:
        services.catalog.add_documents(documents or load_demo_catalog())
        services.events.store_events(events or simulate_events(40))
    return settings


def run_training(settings, report_progress=ignore_progress, **config_changes):
    """Train with `SGR_ONLY_CONFIG` and `config_changes`, and return the bundle."""
    return train_bundle(settings, replace(SGR_ONLY_CONFIG, **config_changes), time.monotonic(), report_progress)


def open_active_bundle(settings):
    bundles = open_bundle_store(settings)
    return bundles.open_bundle(bundles.get_active_version())


def read_adapter_weights(bundle):
    tensors = load_file(bundle.adapter_directory / "adapter_model.safetensors")
    return torch.cat([tensor.flatten() for tensor in tensors.values()])
