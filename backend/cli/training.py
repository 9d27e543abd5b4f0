"""The commands that train and evaluate rankers: `train`, `evaluate` and `reproduce`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Argument, BadParameter, Option

from trailrank.backend.cli.options import (
    DEFAULT_MODELS,
    BudgetOption,
    DataOption,
    JsonOption,
    ModelsOption,
    initialize_command,
    parse_choices,
    parse_duration_seconds,
    parse_models_option,
    parse_time_option,
)
from trailrank.backend.evaluation.config import EvaluationConfig, EvaluationProtocol, list_evaluation_rankers
from trailrank.backend.terminal import show_progress
from trailrank.backend.training.config import TrainingConfig
from trailrank.models.sgr.config import PretrainingTask, PromptStyle, SgrConfig
from trailrank.models.specs import list_rankers

if TYPE_CHECKING:
    from trailrank.backend.evaluation.runner import Evaluation

PRETRAINING_TASKS: tuple[PretrainingTask, ...] = get_args(PretrainingTask)

LlmOption = Annotated[str | None, Option("--llm", help="The LLM that SGR fine-tunes: a model name or a directory.")]
SeedOption = Annotated[int, Option("--seed", min=0, max=2**32 - 1, help="The random seed.")]
PretrainOption = Annotated[
    str,
    Option(
        "--pretrain",
        metavar="TASKS",
        help=f"SGR's pre-training tasks: a comma-separated subset of {','.join(PRETRAINING_TASKS)}, all or none.",
    ),
]
PromptOption = Annotated[
    PromptStyle,
    Option(
        "--prompt", help="What SGR's prompt contains: the session graph, the session as flat text, or the query only."
    ),
]
BatchSizeOption = Annotated[
    int, Option("--batch-size", min=1, max=1024, help="Searches per optimizer step of SGR, over all processes.")
]
LearningRateOption = Annotated[float, Option("--learning-rate", min=1e-8, max=1, help="SGR's peak learning rate.")]
GradientCheckpointingOption = Annotated[
    bool, Option("--gradient-checkpointing", help="Recompute activations, which uses less memory and more time.")
]


def train_models(
    budget: BudgetOption = "30m",
    models: ModelsOption = DEFAULT_MODELS,
    ablations: Annotated[
        bool, Option("--ablations", help="Also train the baseline rankers that `evaluate --ablations` compares.")
    ] = False,
    continue_from_active: Annotated[
        bool, Option("--continue", help="Continue training the active bundle's adapter on newer searches.")
    ] = False,
    bundle_name: Annotated[
        str | None, Option("--save-as", metavar="NAME", help="Save the bundle under this name without activating it.")
    ] = None,
    until: Annotated[str | None, Option("--until", metavar="TIME", help="Use only searches before this time.")] = None,
    max_searches: Annotated[
        int,
        Option(
            "--searches",
            min=1,
            help="Train on at most this many of the latest searches. "
            "This bounds the time for the dataset and the first stage.",
        ),
    ] = TrainingConfig.max_searches,
    only_shown: Annotated[
        bool, Option("--only-shown", help="Take candidates only from the logged result lists, without retrieval.")
    ] = False,
    pretrain: PretrainOption = "none",
    prompt: PromptOption = SgrConfig.prompt,
    seed: SeedOption = SgrConfig.seed,
    steps: Annotated[
        int | None,
        Option("--steps", min=1, help="A fixed number of optimizer steps for SGR's ranking stage, to repeat a run."),
    ] = None,
    pretraining_steps: Annotated[
        int | None,
        Option("--pretraining-steps", min=1, help="A fixed number of optimizer steps for SGR's pre-training."),
    ] = None,
    batch_size: BatchSizeOption = SgrConfig.batch_size,
    learning_rate: LearningRateOption = SgrConfig.learning_rate,
    gradient_checkpointing: GradientCheckpointingOption = False,
    llm: LlmOption = None,
    data_directory: DataOption = None,
) -> None:
    """Train a bundle on the stored searches, and activate it.

    The dataset and the first stage always finish; --searches bounds their time. The second-stage rerankers then train
    in what remains of --budget. To resume an interrupted run, repeat the command.
    """
    start_time = time.monotonic()
    settings = initialize_command(data=data_directory, llm=llm)
    sgr_config = SgrConfig(
        prompt=prompt,
        pretraining=parse_choices(pretrain, PRETRAINING_TASKS),
        seed=seed,
        steps=steps,
        pretraining_steps=pretraining_steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        gradient_checkpointing=gradient_checkpointing,
    )
    rankers = parse_models_option(models)
    if ablations:
        rankers += list_rankers("baseline")
    config = TrainingConfig(
        parse_duration_seconds(budget),
        sgr_config,
        rankers,
        max_searches=max_searches,
        until_ms=parse_time_option(until, settings),
        only_shown=only_shown,
        continue_from_active=continue_from_active,
        bundle_name=bundle_name,
    )
    # Imported after the options are parsed, so that a usage error is reported without loading torch.
    from trailrank.backend.training.pipeline import train_bundle

    with show_progress() as report_progress:
        bundle = train_bundle(settings, config, start_time, report_progress)
    if bundle:
        print(bundle.summary)


def evaluate_rankers(
    protocol: Annotated[
        EvaluationProtocol,
        Option("--protocol", help="Retrieve from the whole catalog, or rerank the logged result lists."),
    ] = "search",
    rankers: Annotated[
        str,
        Option(
            "--rankers",
            metavar="NAMES",
            help=f"A comma-separated subset of {', '.join(list_evaluation_rankers())}. "
            "The default is every applicable ranker except the ablations.",
        ),
    ] = "",
    ablations: Annotated[
        bool, Option("--ablations", help="Also evaluate `auto` without each model, and the trained baseline rankers.")
    ] = False,
    bundles: Annotated[
        list[str] | None,
        Option("--bundle", metavar="NAME", help="Evaluate this bundle instead of the active one. Repeat to compare."),
    ] = None,
    baseline: Annotated[
        str | None,
        Option("--baseline", help="The ranker that gains are relative to. The default is the best baseline."),
    ] = None,
    max_searches: Annotated[
        int, Option("--searches", min=1, help="Evaluate on at most this many searches.")
    ] = EvaluationConfig.max_searches,
    since: Annotated[
        str | None,
        Option("--since", metavar="TIME", help="Evaluate on the first searches from this time, not on the latest."),
    ] = None,
    qrels_file: Annotated[
        Path | None,
        Option("--qrels", exists=True, dir_okay=False, help="Use these graded relevance judgments instead of clicks."),
    ] = None,
    topics_file: Annotated[
        Path | None,
        Option("--topics", exists=True, dir_okay=False, help="A file that maps session ids to the topics in --qrels."),
    ] = None,
    budget: BudgetOption = "30m",
    output_directory: Annotated[
        Path | None,
        Option("--out", file_okay=False, help="The output directory for the report and the TREC run files."),
    ] = None,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """Compare the rankers and baselines on held-out searches.

    If there is no bundle, one is trained first.
    """
    settings = initialize_command(data=data_directory)
    if topics_file and not qrels_file:
        raise BadParameter("--topics requires --qrels.")
    all_rankers = list_evaluation_rankers()
    selected_rankers = parse_choices(rankers, all_rankers)
    if rankers and not selected_rankers:
        raise BadParameter(f"--rankers must name at least one of {', '.join(all_rankers)}.")
    if selected_rankers == all_rankers:
        # "All" means the rankers that apply to the bundle, which is what an empty selection with ablations gives.
        selected_rankers = ()
        ablations = True
    config = EvaluationConfig(
        protocol=protocol,
        rankers=selected_rankers,
        ablations=ablations,
        bundles=tuple(bundles or ()),
        baseline=baseline,
        max_searches=max_searches,
        since_ms=parse_time_option(since, settings),
        qrels=qrels_file,
        topics=topics_file,
        budget_seconds=parse_duration_seconds(budget),
    )
    from trailrank.backend.evaluation.runner import run_evaluation

    if output_directory:
        # Fail before the evaluation, not after it, if the directory cannot be created.
        output_directory.mkdir(parents=True, exist_ok=True)
    with show_progress() as report_progress:
        evaluation = run_evaluation(settings, config, report_progress)
    _report_evaluation(evaluation, output_directory or _generate_report_path(settings.data), as_json)


def reproduce_paper_results(
    training_file: Annotated[
        Path,
        Argument(metavar="training", exists=True, dir_okay=False, help="The training sessions, in CARS JSON Lines."),
    ],
    test_file: Annotated[
        Path, Argument(metavar="test", exists=True, dir_okay=False, help="The test sessions, in CARS JSON Lines.")
    ],
    output_directory: Annotated[
        Path, Option("--out", file_okay=False, help="The directory for this run's stores, bundle and report.")
    ],
    llm: LlmOption = None,
    session_count: Annotated[int, Option("--sessions", min=1, help="The number of test sessions to sample.")] = 1000,
    budget: BudgetOption = "30d",
    pretrain: PretrainOption = "all",
    prompt: PromptOption = SgrConfig.prompt,
    seed: SeedOption = SgrConfig.seed,
    batch_size: BatchSizeOption = 16,
    learning_rate: LearningRateOption = 2e-4,
    gradient_checkpointing: GradientCheckpointingOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run the SGR paper's experiment on its datasets.

    It pre-trains the LLM, trains it for two epochs, and reranks the candidate lists of the test sessions.
    """
    # Use embedded stores in the output directory, whatever stores are configured.
    settings = initialize_command(data=output_directory, llm=llm).copy_without_servers()
    sgr_config = SgrConfig(
        prompt=prompt,
        pretraining=parse_choices(pretrain, PRETRAINING_TASKS),
        seed=seed,
        batch_size=batch_size,
        learning_rate=learning_rate,
        gradient_checkpointing=gradient_checkpointing,
    )
    config = TrainingConfig(parse_duration_seconds(budget), sgr_config, models=("sgr",))
    from trailrank.backend.jobs.reproduce import reproduce_paper

    evaluation = reproduce_paper(settings, training_file, test_file, session_count, config)
    if evaluation:
        _report_evaluation(evaluation, _generate_report_path(output_directory), as_json)


def _generate_report_path(data_directory: Path) -> Path:
    """Return the path of a new report directory. Its name sorts after those of earlier reports."""
    from trailrank.backend.data_directory import DataDirectory
    from trailrank.models.bundle import generate_version

    return DataDirectory(data_directory).reports_directory / generate_version()


def _report_evaluation(evaluation: Evaluation, output_directory: Path, as_json: bool) -> None:
    """Print the summary of `evaluation`, and write its report files to `output_directory`."""
    from trailrank.backend.evaluation.report import write_report
    from trailrank.backend.evaluation.tables import format_summary

    print(evaluation.summary.model_dump_json() if as_json else format_summary(evaluation.summary))
    html_file = write_report(evaluation, output_directory)
    print(f"Wrote the report to {html_file}.", file=sys.stderr)
