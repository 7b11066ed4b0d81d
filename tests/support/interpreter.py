"""Imports the kernels for Triton's interpreter, and spares it costs that change no result."""

from dataclasses import replace
from importlib import import_module


def import_interpreted_kernels():
    """TRITON_INTERPRET must be set: a kernel is made for the interpreter as it is imported."""
    import_module("backends.torch.kernels.checks")
    import_module("triton.experimental.gluon")  # the first launch would, which is too late
    from triton.runtime import interpreter

    # It computes checks for overflow, and then looks at them only when debugging.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)

    # Each call within a kernel patches the language again, where once for a module would do.
    function = interpreter.InterpretedFunction
    run, call, patched = function.run, function.__call__, set()

    def run_afresh(kernel, *arguments, **named):
        patched.clear()
        return run(kernel, *arguments, **named)

    def call_patched(callee, *arguments, **named):
        is_ours = callee.fn.__module__.startswith("backends.")
        if is_ours or callee.fn.__module__ in patched:
            return callee.rewrite()(*arguments, **named)
        patched.add(callee.fn.__module__)
        return call(callee, *arguments, **named)

    function.run, function.__call__ = run_afresh, call_patched

    # It copies arguments to the host and back, and holds them in a cycle. Ours are on the host.
    interpreter.GridExecutor._init_args_hst = lambda _, arguments, named: (arguments, named)
    interpreter.GridExecutor._restore_args_dev = lambda *_: None
