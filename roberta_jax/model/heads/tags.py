from roberta_jax.model.heads.head import Head


class Tags(Head):
    kind = "tags"
