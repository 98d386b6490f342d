from roberta_jax.tasks.supervised import Supervised


class Embed(Supervised):
    pass
