"""What each key means. `roberta-jax settings` shows this, and `make docs` copies it to the manual.

A meaning is plain text, since it is also read in a terminal. The presets give the defaults, so
it names one only where the run chooses the value.
"""

_LENGTH = {
    "task": "The name of the task, which the preset sets.",
    "seed": (
        "The seed of the weights, dropout, data order, masks and augmentation. It does not change "
        "the dev split."
    ),
    "train.steps": "The run's length in updates. Setting it clears `train.epochs`.",
    "train.epochs": "The run's length in passes over the data. Setting it clears `train.steps`.",
    "train.batch_size": "The number of examples in an update, over all devices.",
    "train.micro_batch_size": (
        "The most rows on one device at once, by default estimated from what fits. A larger batch "
        "is accumulated over several micro-batches."
    ),
    "train.precision": (
        "`bfloat16`, `float32` or `auto`, which is bfloat16 where the device has it in hardware."
    ),
    "data.max_length": (
        "The most tokens in a pretraining row or in one example, special tokens included."
    ),
}

_LOGS = {
    "train.log_every": "The updates between rows of the log. With 0, only the end is logged.",
    "train.eval_every": (
        "The updates between evaluations. With 0 only the end is evaluated, and `None` is once "
        "an epoch."
    ),
    "train.checkpoint_every": (
        "The updates between checkpoints. With 0, this key saves only at the end."
    ),
    "train.checkpoint_minutes": (
        "Also save after this many minutes. With 0, the clock never causes a save."
    ),
    "train.keep_last": "How many of the newest checkpoints are kept.",
    "train.keep_every": "With a value of N, save and keep every Nth step.",
    "train.profile_steps": "`FIRST,LAST` records a profile of these updates.",
}

_OPTIMIZER = {
    "optimizer.learning_rate": (
        "The peak rate. The rate rises from 0 to this peak, and then falls linearly to 0."
    ),
    "optimizer.warmup": (
        "How long the rate rises. A value below 1 is a share of the run, and one above 1 a number "
        "of updates."
    ),
    "optimizer.weight_decay": "Decoupled weight decay, as in AdamW.",
    "optimizer.decay_biases": "Whether biases and norms decay too, as in fairseq.",
    "optimizer.beta1": "Adam's beta1.",
    "optimizer.beta2": "Adam's beta2.",
    "optimizer.epsilon": "Adam's epsilon.",
    "optimizer.clip_norm": "Clip the whole gradient to this norm. With 0, nothing is clipped.",
}

_DEVICES = {
    "model.dropout": "The dropout rate outside attention.",
    "model.attention_dropout": "The dropout rate in attention.",
    "model.remat": "Whether each layer is recomputed in the backward pass, to save memory.",
    "model.fused_attention": "Whether a fused attention kernel is tried.",
    "mesh.fsdp": "The number of devices over which the weights and Adam's moments are split.",
    "mesh.tensor": (
        "The number of devices over which attention heads and the feed-forward are split."
    ),
    "tokenizer.add": "A file of words to add to the vocabulary of `--init`.",
}

_NEW_MODEL = {
    "model.layers": "The number of layers.",
    "model.hidden_size": "The width of a layer.",
    "model.heads": "The number of attention heads.",
    "model.feed_forward_size": "The width of the feed-forward.",
    "model.modern_layers": "Whether the model has ModernBERT's layers in place of RoBERTa's.",
    "tokenizer.kind": (
        "`byte-bpe`, `char-bpe`, `sentencepiece` or `wordpiece`, when the run trains its own "
        "tokenizer."
    ),
    "tokenizer.vocab_size": "The size of the vocabulary, when the run trains its own tokenizer.",
}

_PRETRAINING = {
    "optimizer.muon": "Whether Muon replaces Adam for the encoder's matrices.",
    "optimizer.cooldown": (
        "The rate stays flat, and falls only over this last share of the run or number of "
        "updates. With 1 or `None` it has no flat part, and with 0 it never falls."
    ),
    "data.documents": (
        "What a document is in raw text: `blank-line` (the lines up to a blank one), `line` or "
        "`file`."
    ),
    "data.join_lines": "Whether hard-wrapped lines of raw text are joined.",
    "data.format": (
        "How rows are made: `full-sentences`, `doc-sentences`, `segment-pair` or `sentence-pair`."
    ),
    "data.masking": "Whether masks are `dynamic` or `static`.",
    "data.mask_rate": "The share of tokens that are chosen for prediction.",
    "data.whole_word": "Whether whole words are chosen for prediction.",
    "data.scoring_mask_rate": "The mask rate for held-out scores. `None` means `data.mask_rate`.",
    "data.skip_damaged": "Whether damaged records are passed over and counted.",
    "data.weights": "One number for each source, which sets its share of the rows.",
    "data.mix_power": "In place of weights, each source's share follows its size to this power.",
    "model.rotary_base": (
        "The rotary base of ModernBERT's global layers. By default it is that of `--init`, or "
        "160,000."
    ),
    "train.start_afresh": (
        "Whether a run takes only the weights of `--init`, and not its optimiser's state or its "
        "place in the data."
    ),
    "train.retries": (
        "How often a run that diverges goes back to its last good checkpoint by itself."
    ),
    "train.skip": "`FIRST-LAST` goes back to step `FIRST`, and passes over the data up to `LAST`.",
    "stages": "In a config file, a list of stages, each a dictionary of the keys that it changes.",
}

_FINETUNING = {
    "data.dev_share": (
        "The share of the data that is set aside as the dev set. By default it is 10%, up to "
        "10,000 rows."
    ),
    "data.allow_dev_copies": (
        "If true, rows of `--dev` stay in the training data, and a dev split keeps only equal "
        "texts together, not near copies."
    ),
    "data.pack": "Whether several examples share a row.",
    "data.layout": (
        "The layout to read the file by, without checks on the result. By default the file decides."
    ),
    "data.sheet": "Which sheet of a workbook to read.",
    "data.unread_columns": (
        "Columns to ignore, although they could be taken for a verdict, a score or a label."
    ),
    "augment.method": (
        "`none`, `aeda`, `eda`, `unigram`, `contextual`, `paraphrases`, `mixup` or the control "
        "`repeat`."
    ),
    "augment.copies": (
        "The number of fixed copies beside each row. With 0, a row changes anew in each epoch."
    ),
    "augment.alpha": "The share of words that `eda` (0.1) or `unigram` (0.2) changes.",
    "augment.model": "The masked language model of `contextual`. By default it is `--init`.",
    "task_class": "In a config file, the class of a task of your own.",
}

_TASKS = {
    "data.text_columns": "The columns of a table that hold the texts.",
    "data.label_column": "The column that holds the label, the score or the tags.",
    "data.header": (
        "Whether the file has a header. By default one is expected, unless every column is given "
        "by position."
    ),
    "data.id_column": "The column that predictions repeat as `id`.",
    "train.best_margin": (
        "By how many standard errors an earlier checkpoint must lead to stay the best."
    ),
    "model.fit_head": (
        "Whether a new head for classes or labels reads mean vectors and is fitted first. By "
        "default it is, on up to 2,000 rows."
    ),
    "data.regression": "Whether the labels are numbers to predict, rather than classes.",
    "data.keep_classes": "Whether to keep the classes of `--init` that the data has no row of.",
    "data.class_weights": (
        "The weight of each class in the loss: `balanced`, or a list such as `spam=3,ham=1`."
    ),
    "data.multi_label": "Whether a row has several labels. By default the data decides.",
    "data.label_columns": "The columns of the labels, where each label has a column of its own.",
    "data.label_joiner": "What stands between the labels in a cell, such as `;` or ` and `.",
    "data.skip_blanks": (
        "With several labels, true skips a row with a blank cell as unlabelled, and false reads "
        "it as a row to which no label applies."
    ),
    "data.offsets": (
        "What offsets count, if the file is not to decide: `characters`, `utf-16`, `bytes`, "
        "`crlf` (a Windows line end as one), `utf-16-crlf` or `lost-cr` (a line end as two). For "
        "SQuAD, `nearest` takes the answer nearest to its start."
    ),
    "data.tag_names": "The names of numbered tags, in order.",
    "data.whole_words": "Whether an entity is made of whole words.",
    "data.min_score": "The lowest score of a pair that belongs together.",
    "data.corpus_columns": "The columns that hold the text of a corpus to search.",
    "data.mined_negatives": (
        "How many negatives are mined for each pair. By default `embed` mines none, and `rerank` "
        "5 unless the file has negatives or scores."
    ),
    "data.miner": (
        "The model that mines negatives, or `bm25`. By default it is `--init` if that embeds, "
        "and otherwise `bm25`."
    ),
    "data.temperature": (
        "What the loss divides similarities by. Unless you set it, it is 1 for a model whose "
        "similarities are unbounded."
    ),
    "data.prompt": "The prompt before each text in `predict`. By default the model decides.",
    "data.query_prompt": (
        "The prompt before a query, or a pair's first text. By default the model decides."
    ),
    "data.document_prompt": (
        "The prompt before a corpus's text, or a pair's other texts. By default the model decides."
    ),
    "data.window_overlap": (
        "The tokens that neighbouring windows of a long text share. By default it is 128, or less "
        "in a short window."
    ),
    "data.max_question_length": (
        "The length in tokens at which a question is cut. By default it is 64, or less in a short "
        "window."
    ),
    "data.max_answer_length": "The most tokens in a predicted answer.",
    "model.dropout_in_head": "Whether `model.dropout` also acts in the head.",
}

# Each is one table of docs/configuration.md.
GROUPS = {
    "length": _LENGTH,
    "logs": _LOGS,
    "optimizer": _OPTIMIZER,
    "devices": _DEVICES,
    "new-model": _NEW_MODEL,
    "pretraining": _PRETRAINING,
    "fine-tuning": _FINETUNING,
    "tasks": _TASKS,
}
MEANINGS = {key: meaning for group in GROUPS.values() for key, meaning in group.items()}
OWN_KEY = "A key of your own task."
