import shutil

import pytest


@pytest.fixture(scope="session")
def kernel_folder(tmp_path_factory):
    """Where the Metal source is kept once g++ has compiled it."""
    mx = pytest.importorskip("mlx.core")
    if not (mx.metal.is_available() or shutil.which("g++")):
        pytest.skip("needs Metal, or g++ to stand in for it")
    return tmp_path_factory.mktemp("metal")


@pytest.fixture
def kernels_with(kernel_folder, monkeypatch):
    """Makes the kernels, with some of their text swapped if that is asked."""
    from backends.mlx.kernels.launch import Kernels
    from tests.support.metal import metal_kernel_in

    def make(old="", new=""):
        monkeypatch.setattr("mlx.core.fast.metal_kernel", metal_kernel_in(kernel_folder, old, new))
        return Kernels()

    return make


@pytest.fixture
def on_kernels(kernels_with, monkeypatch):
    """Models that are loaded on MLX get the kernels, without a trial."""
    kernels = kernels_with()
    monkeypatch.setattr("backends.mlx.kernels.trust.trusted_kernels", lambda *_: kernels)
