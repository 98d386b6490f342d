"""The RoBERTa paper's dev results, on the scale that `evaluate` prints."""

# By the model's layers and width, then by task: the medians of five seeds for GLUE, F1 for SQuAD.
_GLUE = ("mnli", "qnli", "qqp", "rte", "sst2", "mrpc", "cola", "stsb")
_BASE = (0.876, 0.928, 0.919, 0.787, 0.948, 0.902, 0.636, 0.912)
_LARGE = (0.902, 0.947, 0.922, 0.866, 0.964, 0.909, 0.680, 0.924)
RELEASED_MODELS = {
    (12, 768): {f"glue:{task}": score for task, score in zip(_GLUE, _BASE, strict=True)},
    (24, 1024): {f"glue:{task}": score for task, score in zip(_GLUE, _LARGE, strict=True)}
    | {"squad:v1": 94.6, "squad:v2": 89.4},
}

# Its Tables 1 to 3, by the arm of the sweep, then by task; `mlm` is perplexity.
MASKING = {
    "static": {"squad:v2": 78.3, "glue:mnli": 0.843, "glue:sst2": 0.925},
    "dynamic": {"squad:v2": 78.7, "glue:mnli": 0.840, "glue:sst2": 0.929},
}
FORMAT = {
    arm: dict(zip(("squad:v1", "squad:v2", "glue:mnli", "glue:sst2", "race"), row, strict=True))
    for arm, row in {
        "segment-pair": (90.4, 78.7, 0.840, 0.929, 0.642),
        "sentence-pair": (88.7, 76.2, 0.829, 0.921, 0.630),
        "full-sentences": (90.4, 79.1, 0.847, 0.925, 0.648),
        "doc-sentences": (90.6, 79.7, 0.847, 0.927, 0.656),
    }.items()
}
BATCH = {
    "256": {"mlm": 3.99, "glue:mnli": 0.847, "glue:sst2": 0.927},
    "2K": {"mlm": 3.68, "glue:mnli": 0.852, "glue:sst2": 0.929},
    "8K": {"mlm": 3.77, "glue:mnli": 0.846, "glue:sst2": 0.928},
}
