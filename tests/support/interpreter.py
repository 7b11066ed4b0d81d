"""Imports the kernels for Triton's interpreter, and spares it costs that change no result."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from inspect import getmembers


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

    _remember_types(interpreter)
    _remember_builtins(interpreter)


def _remember_types(interpreter):
    """Every op works out its result's type and shape anew, which takes longer than the op."""
    core = interpreter.tl.core
    interpreter._get_np_dtype = _by_key(interpreter._get_np_dtype, lambda dtype: dtype.name)

    def fields_from(initialise, kind):
        def fields(*arguments):
            made = object.__new__(kind)
            initialise(made, *arguments)
            return vars(made)

        return fields

    block_fields = _by_key(
        fields_from(core.block_type.__init__, core.block_type),
        lambda element, shape: (element.name, *[getattr(size, "value", size) for size in shape]),
    )
    tensor_fields = _by_key(fields_from(core.tensor.__init__, core.tensor), lambda _, t: t.name)

    def initialise_block(block, element_ty, shape):
        vars(block).update(block_fields(element_ty, shape))

    def initialise_tensor(tensor, handle, type):
        vars(tensor).update(tensor_fields(None, type), handle=handle)

    core.block_type.__init__ = initialise_block
    core.tensor.__init__ = initialise_tensor


def _remember_builtins(interpreter):
    """Each launch searches the language for them."""
    is_builtin = interpreter.tl.core.is_builtin
    names = cache(lambda package: [name for name, _ in getmembers(package, is_builtin)])

    def patch_builtins(package, builder, scope):
        for name in names(package):
            if is_builtin(member := getattr(package, name)):  # or else it is patched already
                interpreter._patch_attr(package, name, member, builder, scope)

    interpreter._patch_builtin = patch_builtins


def _by_key(function, key_of):
    results = {}

    def remembered(*arguments):
        key = key_of(*arguments)
        if key not in results:
            results[key] = function(*arguments)
        return results[key]

    return remembered
