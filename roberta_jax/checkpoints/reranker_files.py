"""The settings with which sentence-transformers' `CrossEncoder` scores a pair of texts."""

from roberta_jax.checkpoints.module_files import (
    ENCODER_MODULE,
    MODEL_FILE,
    MODULES_FILE,
    Finder,
    ModuleFiles,
    activation_path,
    write_modules,
)
from roberta_jax.model.architecture import Architecture, TransformersConfig
from roberta_jax.model.heads.reranking import SCORE_ACTIVATIONS, Reranking
from roberta_jax.model.heads.sentence import output_names
from roberta_jax.storage import Path, refusing_damage

_KIND, _ACTIVATION = "CrossEncoder", "activation_fn"
# Where config.json has the activation, from version 4 on and before it.
_ENTRY, _OLDER_ENTRY = "sentence_transformers", "sbert_ce_default_activation_function"
_USUAL_ENCODER = {
    "transformer_task": "sequence-classification",
    "module_output_name": "scores",
    "modality_config": {"text": {"method": "forward", "method_output_name": "logits"}},
}


def is_marked(config: TransformersConfig) -> bool:
    """Whether config.json shows that `CrossEncoder` saved it."""
    return bool(_named_activation(config))


def _named_activation(config: TransformersConfig) -> str | None:
    return (config.get(_ENTRY) or {}).get(_ACTIVATION) or config.get(_OLDER_ENTRY)


def read_reranking(
    find: Finder, name: str, architecture: Architecture, config: TransformersConfig
) -> Reranking:
    """That library scores with any classifier, and has defaults for one that says nothing."""
    files, model, encoder = ModuleFiles(find, name, "scores"), {}, {}
    if modules_file := files.find_likely_absent(MODULES_FILE):
        with refusing_damage(modules_file.parent):
            if (stored := files.settings(MODEL_FILE)).get("model_type") == _KIND:
                for at, (module, _) in enumerate(files.modules()):
                    if (at, module) != (0, ENCODER_MODULE):
                        raise files.refusal(f"the module {module}", MODULES_FILE)
                model, encoder = stored, files.encoder(_USUAL_ENCODER)
    default = activation_path("Sigmoid" if len(output_names(config)) == 1 else "Identity")
    path = str(model.get(_ACTIVATION) or _named_activation(config) or default)
    file = MODEL_FILE if model.get(_ACTIVATION) else "config.json"
    activation = files.activation(path, SCORE_ACTIVATIONS, _ACTIVATION, file)
    return Reranking(**files.reading(model, encoder, architecture), activation=activation)


def activation_entries(activation: str) -> TransformersConfig:
    """For config.json, where every version looks."""
    path = activation_path(activation)
    return {_ENTRY: {_ACTIVATION: path}, _OLDER_ENTRY: path}


def write_reranking(head: Reranking, architecture: Architecture, folder: Path) -> None:
    """Only the newest versions read these files, so they are left out if they would add nothing."""
    is_long = (head.max_length or 0) > architecture.stated_length
    if is_long or head.lower_case or any(text for _, text in head.prompts):
        model = {"model_type": _KIND, _ACTIVATION: activation_path(head.activation)}
        write_modules(folder, head, [ENCODER_MODULE], model, _USUAL_ENCODER)
