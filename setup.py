from setuptools import find_packages, setup

# tensorflow-cpu is the smaller build, but it exists only for x86-64 Linux.
X86_LINUX = "sys_platform == 'linux' and platform_machine == 'x86_64'"
ELSEWHERE = "sys_platform != 'linux' or platform_machine != 'x86_64'"
ONNX_RUNTIME = "onnxruntime>=1.32"
PYTORCH = ["torch>=2.13", "transformers>=5"]

setup(
    name="roberta-jax",
    version="0.3.0",
    description="Train a RoBERTa encoder on JAX, from raw text to an exported model.",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["roberta_jax", "roberta_jax.*"]),
    package_data={"roberta_jax": ["py.typed"]},
    entry_points={"console_scripts": ["roberta-jax = roberta_jax.cli.main:run"]},
    # Each lower bound is the version that the tests run with on Python 3.11.
    install_requires=[
        "backports.zstd>=1.8; python_version < '3.14'",  # With it, fsspec reads .zst.
        "etils[epath]>=1.15",
        "flax>=0.12.8",
        "fsspec>=2026.9",
        "gcsfs>=2026.12",
        "huggingface_hub>=2.8",
        "importlib_resources>=7.1",  # tensorflow-datasets needs it and does not say so.
        "jax>=0.10.2,<0.12.2",  # Flax 0.12.12 cannot be imported beside 0.12.2.
        "jaxtyping>=0.3.11",
        "joblib>=1.6",
        "matplotlib>=3.11.2",
        "ml-collections>=1.1",
        "numpy>=2.4.6,<2.6",  # TensorFlow 2.22 cannot be imported beside 2.6.
        "optax>=0.2.9",
        "orbax-checkpoint>=0.12.13",
        "pyarrow>=27",
        "python-calamine>=0.12",
        "rich>=15",
        "safetensors>=0.8",
        "scikit-learn>=1.9.1",
        "scipy>=1.17.1",
        "sentencepiece>=0.2.3",
        "sentencex>=1.0.32",
        "tensorboardX>=2.6.5",
        f"tensorflow-cpu>=2.22; {X86_LINUX}",
        f"tensorflow>=2.22; {ELSEWHERE}",
        "tensorflow-datasets>=4.9.10",
        "tokenizers>=0.23.3,<1",  # 1.0 has neither trainers nor offsets.
        "XlsxWriter>=3.3.7",
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "cuda12": ["jax[cuda12]"],  # For drivers before 580, and GPUs before Turing.
        "eda": ["nltk>=3.10.4"],
        "onnx": [
            *(ONNX_RUNTIME, *PYTORCH),
            *("onnx>=1.24", "onnxscript>=0.7.2", "sentence-transformers>=6.3"),
        ],
        "onnxruntime": [ONNX_RUNTIME],  # Enough to run what the extra above has exported.
        # XLA's compiler for GPUs, without the libraries that run its programs.
        "plan": ["jax[cuda12-local]", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-runtime-cu12"],
        "tpu": ["jax[tpu]"],
        "translate": PYTORCH,
        # What only `make slow` compares with, or takes data from.
        "slow": [
            "accelerate",
            "datasets",
            "pandas",
            "polars",
            "pytrec-eval-terrier",
            "sentence-transformers",
            "seqeval",
        ],
        "acceptance": ["ipykernel", "nbclient"],
        "dev": [
            "import-linter",
            "mypy",
            "nltk",
            "psutil",
            "pytest",
            "pytest-xdist",
            "ruff",
            "torch",
            "transformers",
        ],
    },
)
