"""`train` as a process: resumed after a kill, and distributed over two."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support.cli import TRAILRANK_EXECUTABLE, run_cli
from tests.support.servers import ServerProcess
from tests.support.training import SGR_ONLY_CONFIG, load_stores, open_active_bundle, read_adapter_weights, run_training
from trailrank.backend.demo.simulation import simulate_events
from trailrank.backend.stores import open_bundle_store
from trailrank.backend.training.run_directory import RunDirectory
from trailrank.core.settings import Settings
from trailrank.models.sgr.config import SgrConfig

# What a launcher does, but with a file as the rendezvous, so that nothing listens beyond loopback.
WORKER_SCRIPT = """
import os
import torch.distributed
from trailrank.backend.cli.main import main

rendezvous = f"file://{os.getcwd()}/rendezvous"
torch.distributed.init_process_group("gloo", rendezvous, rank=int(os.environ["RANK"]), world_size=2)
main()
"""
WORKER_ENVIRONMENT = {
    "WORLD_SIZE": "2",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
    "TRAILRANK_PRECISION": "fp32",
    "TRAILRANK_DEVICE": "cpu",
}


def test_killed_run_resumes_to_the_weights_of_an_uninterrupted_run(tiny_llm):
    settings = load_stores(Settings(llm=tiny_llm))
    arguments = ["train", "--models", "sgr", "--steps", "120", "--llm", tiny_llm]
    directory = RunDirectory(settings, SGR_ONLY_CONFIG, None)
    process = ServerProcess([TRAILRANK_EXECUTABLE, *arguments], Path("output"), directory.checkpoint_file.exists)
    with process:
        process.kill()
    assert open_bundle_store(settings).get_active_version() is None
    expected_bundle = run_training(settings, sgr_config=SgrConfig(steps=120), bundle_name="uninterrupted")

    # The resumed run must ignore searches that arrived after it began.
    load_stores(settings, events=simulate_events(80))
    assert "Resuming" in run_cli(*arguments).stderr
    assert torch.equal(read_adapter_weights(open_active_bundle(settings)), read_adapter_weights(expected_bundle))
    assert not directory.path.exists()


def run_two_workers(*arguments):
    """Return the standard output of ranks 0 and 1."""
    workers = []
    for rank in ("0", "1"):
        environment = os.environ | WORKER_ENVIRONMENT | {"RANK": rank, "LOCAL_RANK": rank}
        command = [sys.executable, "-c", WORKER_SCRIPT, *arguments]
        workers.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
    try:
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    return outputs


def test_two_processes_train_the_same_adapter_as_one(tiny_llm):
    settings = load_stores(Settings(llm=tiny_llm, precision="fp32"))
    options = ["--models", "sgr", "--steps", "12", "--llm", tiny_llm, "--pretrain", "node,contrast"]
    main_output, worker_output = run_two_workers("train", *options)
    assert "Bundle" in main_output
    assert "Bundle" not in worker_output

    bundle = open_active_bundle(settings)
    expected_bundle = run_training(settings, sgr_config=bundle.manifest.sgr_config)
    state = bundle.manifest.training_state
    expected_state = expected_bundle.manifest.training_state
    assert state.validation_losses == pytest.approx(expected_state.validation_losses, abs=1e-3)
    assert state.ranking.search_count == expected_state.ranking.search_count
    assert (read_adapter_weights(bundle) - read_adapter_weights(expected_bundle)).abs().mean() < 1e-6
