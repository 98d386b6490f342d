from roberta_jax.tasks.supervised import Supervised


class Tag(Supervised):
    pass
