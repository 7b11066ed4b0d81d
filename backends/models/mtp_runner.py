"""The backend of an MTP head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.family import Family
from backends.models.mtp import MtpDecoder
from backends.models.runner import Runner
from backends.ops.protocol import Device, Rows, Step
from backends.protocol import Span


@dataclass(frozen=True)
class MtpFiles:
    family: Family
    config: Config
    tensors: Tensors  # the head's
    model_tensors: Tensors


class MtpRunner(Runner):
    def __init__(self, device: Device, runner: Runner, files: MtpFiles) -> None:
        """`runner` has the model that it guesses for."""
        assert files.family.build_mtp
        build = partial(files.family.build_mtp, runner.model, files.model_tensors)
        super().__init__(device, replace(files.family, build=build), files.config, files.tensors)
        self.hidden_size: int = files.config["hidden_size"]

    def _embed_spans(self, step: Step, spans: Sequence[Span]) -> Rows:
        hidden = [span.hidden_in for span in spans if span.hidden_in is not None]
        if [len(rows) for rows in hidden] != [len(span.tokens) for span in spans]:
            raise ValueError("an MTP head needs a hidden row for each token")
        assert isinstance(self.model, MtpDecoder)
        embedded = step.run(self.model.norm_embedding, super()._embed_spans(step, spans))
        normed = step.run(self.model.norm_hidden, step.upload(np.concatenate(hidden)))
        return step.join([embedded, normed])
