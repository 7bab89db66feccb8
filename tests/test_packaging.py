import ast
import importlib.metadata
import os
import runpy
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.support import PROJECT


@pytest.fixture
def declared(monkeypatch):
    found = {}
    monkeypatch.setattr("setuptools.setup", lambda **options: found.update(options))
    runpy.run_path(str(PROJECT / "setup.py"))
    return found


def by_name(texts, python="3.11"):
    return {
        canonicalize_name(requirement.name): requirement.specifier
        for requirement in map(Requirement, texts)
        if not requirement.marker or requirement.marker.evaluate({"python_version": python})
    }


def test_whatever_a_module_imports_at_its_top_is_declared(declared):
    imported = set()
    for path in PROJECT.glob("tf_offrl/**/*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    imported -= {*sys.stdlib_module_names, "tf_offrl"}
    imported -= {"mujoco", "cv2", "ale_py"}  # Only their extras' environments load those modules.
    providers = importlib.metadata.packages_distributions()
    required = by_name(declared["install_requires"])
    assert not [n for n in imported if not required.keys() & map(canonicalize_name, providers[n])]


def test_the_bounds_hold_what_is_installed_and_shut_out_what_is_unknown(declared):
    required = by_name(declared["install_requires"])
    assert not [n for n, bounds in required.items() if importlib.metadata.version(n) not in bounds]
    assert "0.6" not in required["gin-config"]
    assert "3.15" not in SpecifierSet(declared["python_requires"])


@pytest.mark.parametrize("extra", ["ray", "mlflow", "wandb"])
def test_extras_are_bounded_only_where_tf_agents_may_be(declared, extra):
    texts = declared["extras_require"][extra]
    assert "99" not in by_name(texts, "3.11")[extra] and "99" in by_name(texts, "3.13")[extra]


def test_using_it_from_python_prints_none_of_tensorflows_notices():
    plain = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    program = [sys.executable, "-c", "import tf_offrl, tensorflow; tensorflow.zeros(1)"]
    done = subprocess.run(program, env=plain, capture_output=True, text=True, check=True)
    assert done.stdout + done.stderr == ""
