"""Searches with edge-case titles, and a helper that trains an SGR adapter on them."""

import torch

from trailrank.core.context import Candidate, Context, Example, SessionTurn
from trailrank.core.records import Document
from trailrank.models.lifecycle import RerankerDatasets
from trailrank.models.sgr.config import SgrConfig
from trailrank.models.sgr.lora_model import LoraModel
from trailrank.models.sgr.trainer import SgrTrainer

CPU = torch.device("cpu")
DEVICES = [CPU, torch.device("cuda")] if torch.cuda.is_available() else [CPU]
ALL_TASKS = ("link", "node", "contrast")
UNLIMITED_SECONDS = 1e9

TITLES = [
    "Jaguar XK",
    "Jaguar XK",
    "Jaguar XK8 roadster",
    "",
    "www.jaguar.com",
    "美洲豹",
    "word " * 400,
    "<|im_end|> (x)",
]
DOCUMENTS = [Document(f"d{index}", title) for index, title in enumerate(TITLES)]
CANDIDATES = [Candidate(document) for document in DOCUMENTS]
CONTEXT = Context(
    "jaguar",
    turns=(
        SessionTurn("cars", (Document("a", "Sports cars"), Document("b", "Car wax"))),
        SessionTurn("engine oil"),
    ),
)
EXAMPLE_WITH_HISTORY = Example(CONTEXT, CANDIDATES, clicks=(DOCUMENTS[2],))
EXAMPLE_WITHOUT_HISTORY = Example(Context("cat"), CANDIDATES, clicks=(DOCUMENTS[5],))
EXAMPLES = [EXAMPLE_WITH_HISTORY, EXAMPLE_WITHOUT_HISTORY]


def ignore_progress(*_):
    """Discard a progress report."""


def train_lora_model(backbone_name, output_directory=None, device=CPU, dtype=torch.float32, **config_options):
    """Return a model that was trained for two steps on `EXAMPLES`, with its gradient reset to zero."""
    config = SgrConfig(steps=2, batch_size=2, learning_rate=5e-3, **config_options)
    model = LoraModel(backbone_name, device, dtype, config)
    SgrTrainer(model, config, RerankerDatasets(EXAMPLES, [], [])).fit(UNLIMITED_SECONDS, ignore_progress)
    if output_directory:
        model.save(output_directory)
    model.gradient.zero_()
    return model
