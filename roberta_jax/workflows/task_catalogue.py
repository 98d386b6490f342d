from roberta_jax.tasks.fill_mask import FillMask


def default_task(model):
    return "mlm"


def make_predictor(config, tokenizer, head):
    return FillMask(tokenizer, config.data.max_length)
