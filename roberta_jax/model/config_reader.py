"""Read a config.json so that no setting is passed over in silence."""

from collections.abc import Mapping
from typing import Any

from roberta_jax.errors import InputError

# These change no output of an encoder that is not being trained, or the heads read them.
_PASSED_OVER = frozenset(
    """
    architectures model_type id2label label2id num_labels problem_type finetuning_task
    transformers_version name_or_path auto_map custom_pipelines tokenizer_class prefix
    task_specific_params dtype torch_dtype return_dict output_attentions output_hidden_states
    output_past use_cache torchscript use_bfloat16 tf_legacy_loss attn_implementation
    chunk_size_feed_forward gradient_checkpointing initializer_range classifier_dropout
    bos_token_id eos_token_id eos_token_ids sep_token_id cls_token_id pad_token_id
    tie_word_embeddings tie_encoder_decoder is_encoder_decoder cross_attention_hidden_size
    directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers
    pooler_size_per_head pooler_type usual_text_characters spaces_given_words
    sentence_transformers sbert_ce_default_activation_function
    bad_words_ids begin_suppress_tokens decoder_start_token_id diversity_penalty do_sample
    early_stopping encoder_no_repeat_ngram_size exponential_decay_length_penalty
    forced_bos_token_id forced_eos_token_id length_penalty max_length min_length
    no_repeat_ngram_size num_beam_groups num_beams num_return_sequences output_scores
    remove_invalid_values repetition_penalty return_dict_in_generate suppress_tokens temperature
    top_k top_p typical_p
    """.split()  # noqa: SIM905
)
# With any of these, the model is not the plain encoder.
_UNSUPPORTED = (
    "is_decoder",
    "is_causal",
    "add_cross_attention",
    "pruned_heads",
    "quantization_config",
    "transformers_weights",
)


class ConfigReader:
    def __init__(self, config: Mapping[str, Any], model_name: str) -> None:
        self._config, self._model_name = config, model_name
        self._seen = {*_PASSED_OVER, *_UNSUPPORTED}
        for key in _UNSUPPORTED:
            if config.get(key):
                raise self.refusal(key, "that is not supported")

    def get(self, key: str, default: Any) -> Any:
        """`default` is that of Transformers' config class."""
        self._seen.add(key)
        return self._config.get(key, default)

    def one_of(self, key: str, *supported: Any) -> Any:
        """The first is the default."""
        if (value := self.get(key, supported[0])) not in supported:
            raise self.refusal(key, f"only {' or '.join(map(repr, supported))} is supported")
        return value

    def pass_over(self, *keys: str) -> None:
        self._seen.update(keys)

    def refusal(self, key: str, reason: str) -> InputError:
        return InputError(f"{self._model_name} has {key}={self._config.get(key)!r}; {reason}.")

    @property
    def unknown_keys(self) -> list[str]:
        """An underscore marks what Transformers notes for itself."""
        return [key for key in self._config if key not in self._seen and not key.startswith("_")]
