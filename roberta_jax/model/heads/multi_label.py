from roberta_jax.model.heads.head import Head


class MultiLabel(Head):
    kind = "multi_label"
