"""Tune a reranker with sentence-transformers' own miner and trainer, to compare `rerank` with.

python -m benchmarks.reranker_peer BEIR_FOLDER --out DIR
"""

import argparse

import torch
from datasets import Dataset
from sentence_transformers import CrossEncoder, SentenceTransformer, cross_encoder, util
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss

from roberta_jax.reading.beir import read_corpus
from roberta_jax.reading.pairs import Pairs

NEGATIVES, BATCH_SIZE, RATE = 5, 64, 2e-5


def train(given: argparse.Namespace) -> None:
    pairs = [pair.texts for pair in Pairs().read(given.data, "train", "utf-8").examples]
    rows = util.mine_hard_negatives(
        Dataset.from_list([{"query": query, "answer": answer} for query, answer in pairs]),
        SentenceTransformer(given.miner),
        corpus=[x.text for x in read_corpus(given.data, (), "utf-8") if x.text],
        num_negatives=NEGATIVES,
        range_max=100,
        output_format="labeled-pair",
    )
    print(f"{len(rows):,} rows, of which {sum(rows['label']):,} are positives.", flush=True)
    model = CrossEncoder(given.init)
    arguments = cross_encoder.CrossEncoderTrainingArguments(
        given.out,
        num_train_epochs=1,
        # One text at a time gives the same update, and on a CPU saves the padding.
        per_device_train_batch_size=1,
        gradient_accumulation_steps=BATCH_SIZE,
        learning_rate=RATE,
        warmup_steps=0.1,
        save_strategy="no",
        report_to="none",
    )
    loss = BinaryCrossEntropyLoss(model, pos_weight=torch.tensor(float(NEGATIVES)))
    cross_encoder.CrossEncoderTrainer(model, arguments, train_dataset=rows, loss=loss).train()
    model.save(given.out, create_model_card=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", required=True)
    parser.add_argument("--init", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--miner", default="sentence-transformers/all-MiniLM-L6-v2")
    train(parser.parse_args())
