import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

# As Ray's controller does it. In a process of its own, since importing Ray has side effects.
BUILD = """
import sys, yaml
from ray._common.utils import import_attr
from ray.serve._private.api import call_user_app_builder_with_args_if_necessary as build
from ray.serve.schema import ServeDeploySchema

(app,) = ServeDeploySchema(**yaml.safe_load(open(sys.argv[1]))).applications
print(type(build(import_attr(app.import_path), app.args)).__name__)
"""


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
def test_ray_can_build_the_application_that_the_config_names():
    config = Path(__file__).parents[2] / "deploy/ray-serve.yaml"
    assert (
        subprocess.check_output([sys.executable, "-c", BUILD, config], text=True) == "Application\n"
    )
