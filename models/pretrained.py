"""Loads pretrained models and tokenizers. A `name` is a model id on the Hugging Face Hub or a local directory."""

from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from trailrank.core.errors import UnavailableError
from trailrank.models.device import disable_cudnn_attention


def download_models(*names: str) -> bool:
    """Download the models in `names` that are not cached yet, and return whether there were any."""
    missing_names = [name for name in names if not _is_cached(name)]
    for name in missing_names:
        load_pretrained(transformers.AutoTokenizer, name)
        load_pretrained(transformers.AutoModel, name)
    return bool(missing_names)


def load_pretrained(auto_class: Any, name: str, **options: Any) -> Any:
    """Return `auto_class.from_pretrained(name, **options)`, and silence transformers' warnings and progress bars.

    A cached copy takes precedence, so that a server starts without the Hub and with the weights it was trained on.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    offline_options: dict[str, Any] = {"local_files_only": True}
    if auto_class not in (transformers.AutoTokenizer, transformers.AutoConfig):
        # A model class also looks for a PEFT adapter, and that lookup has its own options.
        offline_options["adapter_kwargs"] = {"local_files_only": True}
    try:
        return _load_and_validate(auto_class, name, **offline_options, **options)
    except OSError, ValueError:
        pass  # The cached copy is missing or incomplete, so download it.
    try:
        return _load_and_validate(auto_class, name, **options)
    except (OSError, ValueError) as error:
        reason, _, _ = str(error).partition("\n")
        raise UnavailableError(f"The model {name} cannot be loaded; check its name or directory ({reason})") from error


def load_model(auto_class: Any, name: str, device: torch.device, dtype: torch.dtype) -> Any:
    """Return the model on `device`, in evaluation mode. This disables cuDNN's attention for the process."""
    disable_cudnn_attention()
    return load_pretrained(auto_class, name, dtype=dtype).to(device).eval()


def load_fast_tokenizer(name: str, max_tokens: int) -> Tokenizer:
    """Return the `tokenizers` backend of the model's tokenizer, set to truncate to `max_tokens` and not to pad.

    For one short query, transformers' wrapper takes longer than the tokenization itself.
    """
    tokenizer = load_pretrained(transformers.AutoTokenizer, name).backend_tokenizer
    tokenizer.enable_truncation(max_tokens)
    tokenizer.no_padding()
    return tokenizer


def _load_and_validate(auto_class: Any, name: str, **options: Any) -> Any:
    loaded = auto_class.from_pretrained(name, **options)
    # From a config file alone, transformers builds a tokenizer that maps every word to the unknown token.
    if auto_class is transformers.AutoTokenizer and len(loaded) <= len(loaded.all_special_ids):
        raise OSError("its tokenizer has no vocabulary")
    return loaded


def _is_cached(name: str) -> bool:
    try:
        transformers.AutoConfig.from_pretrained(name, local_files_only=True)
    except OSError, ValueError:
        return False
    return True
