"""Sentence embeddings from an ONNX model, on the Hugging Face hub or in a folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_fedfresh.errors import FedfreshError

MAX_TOKENS = 256  # Small models are trained on no more, and attention's cost is quadratic.

_MAX_CHARS = 16 * MAX_TOKENS  # spares tokenizing what would be cut off
_BATCH = 16  # Larger batches take more memory and padding, and no less time.
_GRAPH, _TOKENIZER = "onnx/model.onnx", "tokenizer.json"


class ModelError(FedfreshError):
    """A model cannot be loaded."""


class Embedder:
    """Turns texts into vectors whose dot product says how close they are in meaning.

    ``name`` is a folder, or else a model on the hub, which is downloaded on first use. It must
    hold ``tokenizer.json`` and ``onnx/model.onnx``. In a folder, ``model.onnx`` will do as well.
    Raises ``ModelError`` if it cannot be loaded.
    """

    def __init__(self, name: str) -> None:
        # Unless told otherwise before they load, these libraries send usage data to their makers.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        try:
            self._tokenizer, self._session = _load(name)
            longest = self._tokens("text " * MAX_TOKENS)  # what would fail later fails now
            self.dimensions: int = self._run([longest]).shape[1]
        except ImportError as error:
            raise ModelError(
                f"The model {name!r} needs the package {error.name}. "
                "Run: pip install 'scrapy-fedfresh[embeddings]'"
            ) from None
        except Exception as error:  # tokenizers and ONNX Runtime raise nothing narrower
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise ModelError(
                f"The model {name!r} cannot be loaded ({cause}). Name a folder or a model on the "
                f"Hugging Face hub that holds {_TOKENIZER} and {_GRAPH}."
            ) from error

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a row of unit length for each text, from its first ``MAX_TOKENS`` tokens."""
        vectors = np.empty((len(texts), self.dimensions), np.float32)
        # Texts of like length need little padding.
        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
        for start in range(0, len(order), _BATCH):
            rows = order[start : start + _BATCH]
            vectors[rows] = self._run([self._tokens(texts[at]) for at in rows])
        return vectors

    def _tokens(self, text: str) -> list[int]:
        valid = text[:_MAX_CHARS].encode(errors="replace").decode()  # less any lone surrogate
        return list(self._tokenizer.encode(valid).ids) or [0]

    def _run(self, batch: list[list[int]]) -> NDArray[np.float32]:
        ids = np.zeros((len(batch), max(map(len, batch))), np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        wanted = {given.name: inputs[given.name] for given in self._session.get_inputs()}
        vectors = self._session.run(None, wanted)[0]
        if vectors.ndim == 3:  # one for each token, of which the text's is the mean
            vectors = (vectors * mask[:, :, None]).sum(axis=1)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)


def _load(name: str) -> tuple[Any, Any]:
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    folder = Path(name)
    if folder.is_dir() or folder.is_absolute() or name.startswith("."):
        vocabulary = folder / _TOKENIZER
        graph = folder / (_GRAPH if (folder / _GRAPH).exists() else "model.onnx")
    else:
        graph, vocabulary = _from_hub(name, _GRAPH), _from_hub(name, _TOKENIZER)
    tokenizer = Tokenizer.from_str(vocabulary.read_text("utf-8"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # its errors are raised as well
    session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
    return tokenizer.compile(), session


def _from_hub(name: str, file: str) -> Path:
    """A cached file is used as it is, so that the model stays the same and needs no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
