"""The Python with which a model card runs an export's ONNX file, without any of our code."""

import json
import textwrap

from roberta_jax.checkpoints.onnx_files import FLOAT_FILE
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.heads.head import Head
from roberta_jax.model.heads.prompts import Prompted
from roberta_jax.model.heads.regression import Regression
from roberta_jax.model.heads.reranking import Reranking

_START = """\
    import json
    import os

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or ONNX Runtime reports each use to its makers.

    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

    folder = "."  # Run this in the model's folder, or give its path.
    session = onnxruntime.InferenceSession(f"{{folder}}/{file}")
    with open(f"{{folder}}/config.json", encoding="utf-8") as file:
        config = json.load(file)
    tokenizer = Tokenizer.from_file(f"{{folder}}/tokenizer.json")
    tokenizer.enable_truncation({length})
    {escaping}

    def run(*texts):
        tokens = tokenizer.encode(*texts)
        given = {{
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,{more}
        }}
        inputs = {{x.name: np.array({rows}, np.int64) for x in session.get_inputs()}}
        return tokens, [output[0] for output in session.run(None, inputs)]


    """
_ESCAPING = "tokenizer.encode_special_tokens = True  # So that no text can pose as one.\n"
_LABELS = 'labels = [config["id2label"][str(at)] for at in range(len(config["id2label"]))]\n'
_ANSWERS = {
    "classification": """\
    _, (logits,) = run({texts})
    chances = np.exp(logits - logits.max())
    print(dict(zip(labels, (chances / chances.sum()).tolist())))
    """,
    "multi_label": """\
    _, (logits,) = run({texts})
    print([label for label, logit in zip(labels, logits) if logit > 0])
    """,
    "regression": """\
    _, (values,) = run({texts})
    print(values.tolist())
    """,
    "reranking": """\
    query, text = {prompt}"Who came?", "The baker came at dawn."
    _, (logits,) = run(query{lower}, text{lower})
    print(float({activation}))
    """,
    "embedding": """\
    text = {prompt}"Your text here."
    _, (token_vectors, vector) = run(text{lower})
    print(vector.tolist())
    """,
    "tags": """\
    text = "Ada Lovelace lived in London."
    tokens, (logits,) = run(text)
    for word in sorted(set(tokens.word_ids) - {{None}}):  # A word's first token has its tag.
        start, end = tokens.word_to_chars(word)
        print(text[start:end].strip(), labels[logits[tokens.word_ids.index(word)].argmax()])
    """,
    "span": """\
    question, context = "Who came?", "The baker came at dawn."
    tokens, (starts, ends) = run(question, context)
    inside = [at for at, text in enumerate(tokens.sequence_ids) if text == 1]
    spans = [(first, last) for first in inside for last in inside if 0 <= last - first < 30]
    first, last = max(spans, key=lambda span: starts[span[0]] + ends[span[1]], default=(0, 0))
    answer = context[tokens.offsets[first][0] : tokens.offsets[last][1]].strip()
    print({answer})
    """,
    "multiple-choice": """\
    statements, passage = ["Who came? The baker", "Who came? Nobody"], "The baker came at dawn."
    scores = np.concatenate([run(statement, passage)[1][0] for statement in statements])
    chances = np.exp(scores - scores.max())
    print((chances / chances.sum()).tolist())
    """,
    "fill-mask": """\
    tokens, (logits,) = run("This is a " + {mask} + ".")
    best = logits[tokens.ids.index(tokenizer.token_to_id({mask}))].argmax()
    print(tokenizer.decode([best]).strip())
    """,
}
_ANY_ANSWER = "print(run({texts})[1])\n"
_ACTIVATIONS = {
    "Identity": "logits[0]",
    "Sigmoid": "1 / (1 + np.exp(-logits[0]))",
    "Tanh": "np.tanh(logits[0])",
    "ReLU": "max(logits[0], 0)",
}
_NULL_SPAN = 'answer if starts[first] + ends[last] > starts[0] + ends[0] else "No answer."'


def onnx_snippet(model: StoredModel, head: Head, max_length: int) -> str:
    answer = textwrap.dedent(_ANSWERS.get(head.kind) or _ANSWERS.get(head.pipeline, _ANY_ANSWER))
    is_pair = len(model.config.get("data.text_columns", ())) > 1 or _scores_pairs(model, head)
    reading = head if isinstance(head, Prompted) else None
    start = textwrap.dedent(_START).format(
        file=FLOAT_FILE,
        length=max_length,
        escaping=_ESCAPING if head.is_finetuned else "",
        more=_prompt_length(model, head),
        rows="[[given[x.name]]]" if head.pipeline == "multiple-choice" else "[given[x.name]]",
    )
    return (
        start
        + (_LABELS if "labels" in answer else "")
        + answer.format(
            texts='"A first text.", "A second text."' if is_pair else '"Your text here."',
            prompt=f"{reading.prompt!r} + " if reading and reading.prompt else "",
            lower=".lower()" if reading and reading.lower_case else "",
            activation=_ACTIVATIONS[head.activation] if isinstance(head, Reranking) else "",
            answer="answer" if model.config.get("task") == "squad:v1" else _NULL_SPAN,
            mask=json.dumps(model.tokenizer.mask_token),
        )
    )


def _scores_pairs(model: StoredModel, head: Head) -> bool:
    return isinstance(head, Regression) and model.can_rerank


def _prompt_length(model: StoredModel, head: Head) -> str:
    if not (pooling := head.text_vectors) or pooling.pools_prompt:
        return ""
    prompt = pooling.prompt.lower() if pooling.lower_case else pooling.prompt
    (ids,) = model.tokenizer.encode([prompt])
    length = model.tokenizer.framing.start_after() + len(ids) if prompt else 0
    return f'\n        "prompt_length": {length},  # So many tokens are left out of the pooling.'
