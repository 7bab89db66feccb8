import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "tf_offrl/__init__.py").read_text())[0]

TENSORFLOW = ">=2.22,<2.23"


def on_python_3_11(*requirements: str) -> list[str]:
    return [f'{requirement}; python_version<"3.12"' for requirement in requirements]


# TF-Agents' last release has no wheels past Python 3.11 and pins old packages. The bounds after
# it are the newest releases that accept those pins; without them pip backtracks for minutes.
TF_AGENTS = [
    "tf-agents==0.19.0",
    "typing-extensions==4.5.0",
    "tensorflow-probability<0.24",
    "gymnasium<1.4",
    "grpcio<1.75",
    "optree<0.16",
    "anyio<4.15",
    "typer<0.29",
]
MUJOCO = ["mujoco>=3.2", "imageio"]
ROBOTICS = [*MUJOCO, "gymnasium-robotics>=1.4"]
ONNX = ["tf2onnx>=1.17,<2", "onnxruntime>=1.20"]
LITERT = 'ai-edge-litert; python_version<"3.14" and sys_platform=="linux"'
ATARI = ["ale-py>=0.11", "opencv-python-headless"]
# The same holds for these, whose newer releases need a newer typing-extensions.
RAY = [
    *on_python_3_11("ray[default]>=2.55,<2.56", "pydantic<2", "virtualenv<21.15"),
    'ray[default]>=2.55; python_version>="3.12"',
]
MLFLOW = [
    *on_python_3_11("mlflow>=3.5,<3.6", "pydantic<2", "fastapi<0.103.1", "graphene<3.4"),
    *on_python_3_11("sqlalchemy<2.0.25", "alembic<1.15"),
    'mlflow>=3.5; python_version>="3.12"',
]
WANDB = [
    *on_python_3_11("wandb>=0.19.10,<0.20", "pydantic<2"),
    'wandb>=0.19.10; python_version>="3.12"',
]

GIN_PACKAGES = [
    ".".join(["tf_offrl", *folder.relative_to(HERE).parts])
    for folder in (HERE / "gin_configs").glob("**/")
]

setup(
    name="tf_offrl",
    version=VERSION,
    description="Offline reinforcement learning for TensorFlow 2 and Keras",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11,<3.15",
    packages=[*find_packages(include=["tf_offrl*"]), "tf_offrl.envs.physics", *GIN_PACKAGES],
    package_dir={"tf_offrl": "tf_offrl", "tf_offrl.gin_configs": "gin_configs"},
    package_data={"": ["*.gin", "*.json", "*.html", "py.typed"]},
    entry_points={"console_scripts": ["tf-offrl = tf_offrl.cli.main:main"]},
    install_requires=[
        f"tensorflow{TENSORFLOW}",
        "keras>=3.16,<3.17",  # The optimisers replace some of its private methods.
        "tensorflow-probability>=0.23",
        "tf-keras",  # TensorFlow Probability imports it.
        "gin-config>=0.5,<0.6",  # We hand its parser's statements on one at a time.
        "gymnasium>=1.3,<2",
        "minari[hdf5,arrow,hf]>=0.5.4,<0.6",
        "numpy>=2,<2.6",  # TensorFlow 2.22 cannot be imported beside 2.6.
        "h5py>=3.11,<4",
        "pyarrow>=21",
        "absl-py",
        "beautifulsoup4",  # For its reading of text encodings.
        "filelock",
        "jinja2>=3",
        "matplotlib>=3.7",
        "msgspec>=0.19",
        "openpyxl",
        "packaging",
        "pillow",
        "psutil",
        "python-dateutil",
        "pytimeparse",
        "scipy>=1.13",
        "simpleeval>=1",
        "tabulate>=0.9",
        "tensorboard",
        "threadpoolctl",
        "tqdm",
    ],
    extras_require={
        "tf-agents": on_python_3_11(*TF_AGENTS),
        "gpu": [f'tensorflow[and-cuda]{TENSORFLOW}; sys_platform=="linux"'],
        "mujoco": MUJOCO,
        "robotics": ROBOTICS,
        "atari": ATARI,
        "ogbench": ["ogbench>=1.2.1,<1.3"],
        "onnx": ONNX,
        "testbed": [
            "lettuce-greenhouse-gym==0.1.3",
            "anesthesim==0.1.0",
            "gym-electric-motor==3.0.3",
            "popgym==1.0.7",
        ],
        "rlds": ["tensorflow-datasets>=4.9"],
        "ray": RAY,
        "mlflow": MLFLOW,
        "wandb": WANDB,
        "test": [
            "pytest",
            "pytest-xdist",
            "hypothesis",
            "pandas",
            "polars",
            *ROBOTICS,
            *ONNX,
            LITERT,
        ],
        "lint": ["ruff", "mypy", "import-linter", "types-tabulate"],
    },
)
