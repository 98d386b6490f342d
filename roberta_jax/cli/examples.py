"""The example that each command's `--help` ends with."""

_BASE = "--init FacebookAI/roberta-base"
_EMBEDDER = "--init sentence-transformers/all-MiniLM-L6-v2"
_PRETRAIN = "pretrain --config pretrain:base --data {0}/corpus --workdir {0}/run"

_EXAMPLES = {
    "demo": "",
    "tokenizer": "texts/ --vocab-size 32000 --out tokenizer",
    "prepare": "texts/ --tokenizer tokenizer --out corpus",
    "pretrain": "--config pretrain:tiny --data texts/ --workdir runs/tiny",
    "inspect": "--config classify --data tickets.csv",
    "audit": f"--data tickets.csv --out audit \\\n      {_EMBEDDER}",
    "finetune": f"--config classify --data tickets.csv \\\n      {_BASE} --workdir runs/tickets",
    "evaluate": "runs/tickets --data test.csv",
    "predict": "runs/tickets new.csv --out answered.csv",
    "search": "sentence-transformers/all-MiniLM-L6-v2 questions.txt \\\n      --corpus faq.csv",
    "export": "runs/tickets --out my-model",
    "augment": "tickets.csv --method aeda --copies 4 --out augmented.csv",
    "settings": "classify",
    "plan": "--config pretrain:base --topology h100:8",
    "check": "--config pretrain:base",
    "sweep": f"augment --data tickets.csv --test test.csv \\\n      {_BASE} --workdir runs/augment",
    "report": "runs/tickets --out report",
    "submission": (
        "--data glue --out glue.zip cola=runs/cola sst2=runs/sst2 \\\n"
        "      mrpc=runs/mrpc stsb=runs/stsb qqp=runs/qqp mnli=runs/mnli \\\n"
        "      qnli=runs/qnli rte=runs/rte wnli=runs/wnli"
    ),
    "launch": "slurm --nodes 2 --gpus-per-node 8 --time 0:20:00 -- check",
    "launch tpu": (
        "my-pod --zone us-west4-a --type v5litepod-64 --spot \\\n"
        f"      -- {_PRETRAIN.format('gs://BUCKET')}"
    ),
    "launch slurm": (
        f"--nodes 2 --gpus-per-node 8 --time 12:00:00 \\\n      -- {_PRETRAIN.format('/shared')}"
    ),
    "launch status": "my-pod",
    "launch logs": "my-pod",
    "launch delete": "my-pod",
}


def example(command: str) -> str:
    return f"example:\n  roberta-jax {command} {_EXAMPLES[command]}".rstrip()
