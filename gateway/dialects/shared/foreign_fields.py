"""Fields of other servers that change the reply, and that we cannot honour.

Each is refused, except at the values that turn it off. A field that only tunes one of these, such
as `mirostat_tau`, does nothing by itself, so it is not here.
"""

from typing import Annotated

from pydantic import AliasChoices, Field

from gateway.dialects.shared.schema import Schema, refused

NO_SAMPLER = "This sampler is not supported; use temperature, top_k, top_p, min_p or a penalty"
BEAMS_IN_TRANSLATE = "Beam search is offered only as num_beams of /translate"
FIXED_ORDER = "The order of the samplers is fixed"
NO_TOKEN_LIST = "This is not supported; use logit_bias, or a regex or grammar"
NO_PLUGINS = "The server runs no logits processors"
NO_STOP_IN_REPLY = "A reply never holds its stop string"
NO_SUCH_STOP = "This way to end a reply is not supported; use stop or max_tokens"
NO_ADAPTER = "A request cannot choose an adapter; serve it as a model, and name that"
NO_DETAILS = "A reply cannot hold this; use logprobs, or /tokenize"
WHOLE_GRAMMAR = "A grammar always holds for the whole answer"
REASONING_APART = "Reasoning is always returned, and apart from the answer"
APART_FORMATS = ("auto", "deepseek", "parsed")
ONLY_IN_CHAT = "Only /v1/chat/completions takes this"
# The limit on a reply as llama-server and SGLang name it, where -1 is none.
N_PREDICT = AliasChoices("n_predict", "max_new_tokens")


class ForeignFields(Schema):
    typical_p: Annotated[object, refused(NO_SAMPLER, unless=[1])] = None
    tfs_z: Annotated[object, refused(NO_SAMPLER, unless=[1])] = None
    top_n_sigma: Annotated[object, refused(NO_SAMPLER, unless=[-1, 0])] = None
    mirostat: Annotated[object, refused(NO_SAMPLER, unless=[0])] = None
    mirostat_mode: Annotated[object, refused(NO_SAMPLER, unless=[0])] = None
    top_a: Annotated[object, refused(NO_SAMPLER, unless=[0])] = None
    no_repeat_ngram_size: Annotated[object, refused(NO_SAMPLER, unless=[0])] = None
    num_beams: Annotated[object, refused(BEAMS_IN_TRANSLATE, unless=[1])] = None
    dynatemp_range: Annotated[object, refused(NO_SAMPLER, unless=[0])] = None
    xtc_probability: Annotated[object, refused(NO_SAMPLER, unless=[0])] = None
    dry_multiplier: Annotated[object, refused(NO_SAMPLER, unless=[0])] = None
    adaptive_target: Annotated[object, refused(NO_SAMPLER, unless=[-1])] = None
    min_keep: Annotated[object, refused(NO_SAMPLER, unless=[0, 1])] = None
    use_beam_search: Annotated[object, refused(BEAMS_IN_TRANSLATE, unless=[False])] = None
    samplers: Annotated[object, refused(FIXED_ORDER, unless=[[], ""])] = None
    n_cmpl: Annotated[object, refused("Use n", unless=[1])] = None

    allowed_token_ids: Annotated[object, refused(NO_TOKEN_LIST, unless=[[]])] = None
    bad_words: Annotated[object, refused(NO_TOKEN_LIST, unless=[[]])] = None
    logits_processors: Annotated[object, refused(NO_PLUGINS, unless=[[]])] = None
    custom_logit_processor: Annotated[object, refused(NO_PLUGINS, unless=[[], ""])] = None
    watermark: Annotated[object, refused(NO_PLUGINS, unless=[False, {}])] = None
    watermarking: Annotated[object, refused(NO_PLUGINS, unless=[False])] = None
    grammar_lazy: Annotated[object, refused(WHOLE_GRAMMAR, unless=[False])] = None
    structural_tag: Annotated[object, refused(WHOLE_GRAMMAR, unless=[""])] = None

    include_stop_str_in_output: Annotated[object, refused(NO_STOP_IN_REPLY, unless=[False])] = None
    no_stop_trim: Annotated[object, refused(NO_STOP_IN_REPLY, unless=[False])] = None
    stop_regex: Annotated[object, refused(NO_SUCH_STOP, unless=[[], ""])] = None
    repetition_detection: Annotated[object, refused(NO_SUCH_STOP, unless=[{}])] = None
    n_indent: Annotated[object, refused(NO_SUCH_STOP, unless=[0])] = None
    t_max_predict_ms: Annotated[object, refused(NO_SUCH_STOP, unless=[-1, 0])] = None

    truncate_prompt_tokens: Annotated[object, refused("A prompt is never cut by tokens")] = None
    prompt_embeds: Annotated[object, refused("A prompt is text or token ids")] = None
    input_ids: Annotated[object, refused("Send ids as the prompt of /v1/completions")] = None
    chat_template: Annotated[object, refused("Start the server with --chat-template")] = None
    documents: Annotated[object, refused("Put them in a message", unless=[[]])] = None
    session_params: Annotated[object, refused("Send the whole prompt", unless=[{}])] = None
    lora: Annotated[object, refused(NO_ADAPTER, unless=[[]])] = None
    adapters: Annotated[object, refused(NO_ADAPTER, unless=[[], ""])] = None
    lora_path: Annotated[object, refused(NO_ADAPTER, unless=[[], ""])] = None

    skip_special_tokens: Annotated[object, refused(NO_DETAILS, unless=[True])] = None
    prompt_logprobs: Annotated[object, refused("Use echo and logprobs in /v1/completions")] = None
    logprob_token_ids: Annotated[object, refused(NO_DETAILS, unless=[[]])] = None
    n_probs: Annotated[object, refused(NO_DETAILS, unless=[0])] = None
    post_sampling_probs: Annotated[object, refused(NO_DETAILS, unless=[False])] = None
    return_tokens: Annotated[object, refused(NO_DETAILS, unless=[False])] = None
    return_token_ids: Annotated[object, refused(NO_DETAILS, unless=[False])] = None
    return_tokens_as_token_ids: Annotated[object, refused(NO_DETAILS, unless=[False])] = None
    return_hidden_states: Annotated[object, refused(NO_DETAILS, unless=[False])] = None
    include_reasoning: Annotated[object, refused(REASONING_APART, unless=[True])] = None
    separate_reasoning: Annotated[object, refused(REASONING_APART, unless=[True])] = None
    reasoning_format: Annotated[object, refused(REASONING_APART, unless=APART_FORMATS)] = None

    # A dialect that honours one of these declares it again.
    n_predict: Annotated[
        object,
        refused("Use this route's own token limit", unless=[-1]),
        Field(validation_alias=N_PREDICT),
    ] = None
    thinking_token_budget: Annotated[object, refused(ONLY_IN_CHAT, unless=[-1])] = None
