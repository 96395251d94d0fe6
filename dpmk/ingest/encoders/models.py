"""Finding and loading a Hugging Face model. No code from its repository is ever run."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dpmk.errors import DpmkError, import_extra
from dpmk.storage.files.arrays import digest_of

torch = import_extra("torch", "encoders")
transformers = import_extra("transformers", "encoders")

_MODEL_FILES = (".json", ".safetensors", ".bin", ".txt", ".model")


class Encoder(NamedTuple):
    name: str
    version: str
    """The hub's commit, or a digest of a folder's files."""

    @classmethod
    def find(cls, name: str, version: str = "") -> "Encoder":
        """A hub's model is held to the `version` that a store recorded."""
        if (folder := Path(name)).is_dir():
            files = sorted(path for path in folder.iterdir() if path.suffix in _MODEL_FILES)
            return cls(name, digest_of(list(map(_digest, files)))[:16])
        if version and not folder.is_absolute():
            return cls(name, version)
        with cls(name, "").loading():
            return cls(name, Path(transformers.utils.cached_file(name, "config.json")).parent.name)

    @property
    def source(self) -> dict[str, Any]:
        """The keywords for any `from_pretrained`."""
        revision = {} if Path(self.name).is_dir() else {"revision": self.version}
        return {"pretrained_model_name_or_path": self.name, "trust_remote_code": False, **revision}

    @contextmanager
    def loading(self) -> Iterator[None]:
        logging = transformers.logging
        level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        except DpmkError:
            raise
        except Exception as error:  # the hub, the files and the model each fail in their own way
            cause = " ".join(str(error).split()[:60]).replace("`", "")
            if "trust_remote_code" in str(error):
                cause = "it needs code from its repository, which dpmk never runs."
            raise DpmkError(f"Cannot load the encoder {self.name!r}: {cause}") from error
        finally:
            logging.set_verbosity(level)
            if has_bars:
                logging.enable_progress_bar()


@lru_cache(maxsize=1)
def load_model(encoder: Encoder, takes: str) -> Any:
    """The part of the model whose input is called `takes`. Each process loads it once."""
    with encoder.loading():
        model, report = transformers.AutoModel.from_pretrained(
            **encoder.source, weights_only=True, dtype=torch.float32, output_loading_info=True
        )
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise DpmkError(f"The encoder {encoder.name!r} lacks weights, such as {missing[0]}.")
    is_for_images = takes == "pixel_values"
    model = getattr(model, "vision_model" if is_for_images else "text_model", model)
    if model.main_input_name != takes:
        raise DpmkError(
            f"The encoder {encoder.name!r} takes no {'images' if is_for_images else 'texts'}."
        )
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    return model.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def run(model: Any, **inputs: Any) -> Any:
    """The last layer's output."""
    with torch.inference_mode():
        tensors = {name: torch.as_tensor(own, device=model.device) for name, own in inputs.items()}
        return model(**tensors).last_hidden_state


def unit_vectors(hidden: Any) -> np.ndarray:
    """Such vectors are compared by their cosine, and lose nothing that matters in float16."""
    return torch.nn.functional.normalize(hidden, dim=-1).half().cpu().numpy()


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
