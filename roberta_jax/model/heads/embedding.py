from roberta_jax.model.heads.head import Head


class Embedding(Head):
    kind = "embedding"
