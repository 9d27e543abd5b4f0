"""SGR's entry points for the model table: loading the scorer, and training the LoRA adapter."""

from trailrank.models.device import resolve_device
from trailrank.models.distributed import ProcessGroup
from trailrank.models.lifecycle import ModelSource, RerankerJob, TrainingResult
from trailrank.models.sgr.lora_model import LoraModel
from trailrank.models.sgr.scorer import SgrScorer
from trailrank.models.sgr.trainer import SgrTrainer, TrainingProgress

STEP_TIME_FRACTION = 0.9
"""The fraction of the job's time that goes to optimizer steps. The rest is for validation."""


def load_scorer(source: ModelSource) -> SgrScorer:
    device, dtype = resolve_device(source.settings)
    cache_bytes = source.settings.prefix_cache_mb << 20
    adapter_directory = source.require_weights_path()
    return SgrScorer(source.settings.llm, adapter_directory, device, dtype, source.prompt_style, cache_bytes)


def train_model(job: RerankerJob) -> TrainingResult:
    """Train the adapter. Every process of the group must call this; the main process saves the result."""
    device, dtype = resolve_device(job.settings)
    group = ProcessGroup(device)
    model = LoraModel(job.settings.llm, device, dtype, job.sgr_config, job.initial_weights_path)
    trainer = SgrTrainer(model, job.sgr_config, job.datasets, job.checkpoint_path)

    def report_progress(progress: TrainingProgress) -> None:
        description = (
            f"{progress.stage_name} the LLM: {progress.search_count} searches, loss {progress.average_loss:.2f}"
        )
        total_seconds = progress.elapsed_seconds + progress.remaining_seconds
        job.report_progress(description, progress.elapsed_seconds / total_seconds)

    step_seconds = STEP_TIME_FRACTION * group.broadcast_from_main(job.timeout_seconds)
    # The steps that a resumed run took before it was killed count against its time.
    state = trainer.fit(max(step_seconds, trainer.state.elapsed_seconds), report_progress)
    if group.is_main_process:
        model.save(job.output_path)
    return TrainingResult(training_state=state)
