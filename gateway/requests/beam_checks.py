"""Refuses what a beam search cannot honour. It ranks by the model's own logprobs alone."""

from gateway.catalog.model import Model
from gateway.errors import RequestError
from gateway.requests.request import GenerationRequest, Input

MAX_BEAMS = 16


def check_beams(request: GenerationRequest[Input], model: Model) -> None:
    if not 1 <= request.num_beams <= MAX_BEAMS:
        raise RequestError(
            f"num_beams must be from 1 to {MAX_BEAMS}, not {request.num_beams}.", "num_beams"
        )
    if request.num_beams == 1:
        return
    if not model.info.encoder_decoder:
        raise RequestError(
            f"num_beams above 1 needs an encoder-decoder, such as T5, and {model.name} is not one.",
            "num_beams",
        )
    options = request.sampling
    is_used = {
        "temperature": bool(options.temperature),
        "top_p": options.top_p not in (None, 1),
        "top_k": (options.top_k or 0) > 0,
        "min_p": bool(options.min_p),
        "repetition_penalty": options.repetition_penalty not in (None, 1),
        "frequency_penalty": bool(options.frequency_penalty),
        "presence_penalty": bool(options.presence_penalty),
        "logit_bias": bool(options.logit_bias),
        "stop": any(options.stops),
        "stop_token_ids": bool(options.stop_token_ids),
        "n": request.choices_per_prompt > 1,
    }
    for param, used in is_used.items():
        if used:
            raise not_with_beams(param)
    default_penalty = model.sampling.repetition_penalty
    if options.repetition_penalty is None and default_penalty != 1:
        raise RequestError(
            f"This model's default repetition_penalty of {default_penalty} cannot be used with "
            "num_beams above 1. Set repetition_penalty to 1.",
            "repetition_penalty",
        )


def not_with_beams(param: str) -> RequestError:
    return RequestError(
        f"{param} cannot be used with num_beams above 1. Leave out one of the two.", param
    )
