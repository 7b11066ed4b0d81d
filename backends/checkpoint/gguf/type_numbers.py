"""GGUF's numbers for the usual types. With them, most files open without the `gguf` package."""

# Those that are kept as they are stored: the floats, and every format of the kernels.
TENSOR_FORMATS = {
    0: "float32",
    1: "float16",
    2: "q4_0",
    3: "q4_1",
    6: "q5_0",
    8: "q8_0",
    10: "q2_k",
    11: "q3_k",
    12: "q4_k",
    13: "q5_k",
    14: "q6_k",
    20: "iq4_nl",
    23: "iq4_xs",
    30: "bfloat16",
    39: "mxfp4",
}

CONTROL_TOKEN = 3
USER_DEFINED_TOKEN = 4
