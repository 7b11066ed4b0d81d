"""Names that real repositories give their GGUF files."""

from backends.checkpoint.hub.weight_names import gguf_models, with_tag


def test_a_name_that_ends_in_mtp_is_a_model_unless_it_lies_beside_one():
    whole = ["Model-Q4_K_M-mtp.gguf", "Model-Q8_0-mtp.gguf"]
    assert gguf_models([*whole, "mmproj-F16.gguf", "mtp-Model-Q8_0.gguf"]) == whole
    assert with_tag(whole, "Q4_K_M") == whole[:1]
    assert gguf_models([*whole, "Model-Q8_0.gguf"]) == ["Model-Q8_0.gguf"]


def test_a_tag_may_follow_an_underscore_but_is_no_part_of_another():
    models = ["gemma-4-E2B_q4_0-it.gguf", "model_q4_k_m.gguf", "model_bf16.gguf"]
    assert with_tag(models, "Q4_0") == models[:1]
    assert with_tag(models, "Q4_K_M") == models[1:2]
    assert with_tag(models, "K_M") == with_tag(models, "Q4_K") == with_tag(models, "F16") == []


def test_so_is_one_with_mtp_inside_it():
    whole = "model-mtp-q4_k_m.gguf"
    assert gguf_models([whole, "mmproj-f16.gguf"]) == [whole]
    assert gguf_models([whole, "model-q8_0.gguf"]) == ["model-q8_0.gguf"]
