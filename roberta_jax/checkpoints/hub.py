"""Fetch a model's files from the Hugging Face hub, by name: a mirror may have no listing."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence

from roberta_jax.checkpoints.module_files import MODULES_FILE, Unreachable
from roberta_jax.checkpoints.pooling_files import pooling_files
from roberta_jax.checkpoints.weight_files import INDEX_FILE, WEIGHTS_FILE, indexed_parts
from roberta_jax.errors import InputError
from roberta_jax.model.heads.embedding import Embedding
from roberta_jax.storage import Path, write_whole
from roberta_jax.text.tokenizers.formats import SETTINGS_FILES, VOCABULARY_FILES
from roberta_jax.text.tokenizers.saving import TOKENIZER_FILE
from roberta_jax.text.tokenizers.settings import MODEL_CONFIG_FILE

logger = logging.getLogger(__name__)

# Who converts a repository's pickled weights on the hub, and the title of its pull requests.
CONVERTER, CONVERSION = "SFconvertbot", "Adding `safetensors` variant of this model"


@contextlib.contextmanager
def _fetching(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub client passes on its HTTP library's errors.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{failure}: {cause}") from None


class HubModel:
    """The weights come last, and only when they are wanted, so that a refusal costs no wait."""

    def __init__(self, name: str) -> None:
        repository, _, revision = name.partition("@")
        self._snapshot = _Snapshot(repository, revision or None)
        self._failure = f"{name} is not a folder, and fetching it from the Hugging Face hub failed"

    def fetch_description(self, needs_config: bool) -> Path:
        """The folder with its config and tokenizer."""
        snapshot = self._snapshot
        with _fetching(self._failure):
            snapshot.fetch_any([MODEL_CONFIG_FILE], is_needed=needs_config)
            if not snapshot.fetch(TOKENIZER_FILE):
                snapshot.fetch_any(VOCABULARY_FILES, is_needed=True)
            snapshot.fetch_any(SETTINGS_FILES)
            if unknown := [file for file in SETTINGS_FILES if file in snapshot.unreachable]:
                logger.warning(
                    f"The hub cannot be asked whether {snapshot.repository} has "
                    f"{' or '.join(unknown)}. If it has, its tokenizer may give other ids than it "
                    "should."
                )
            if snapshot.folder is None:
                raise InputError(f"It has neither {MODEL_CONFIG_FILE} nor a tokenizer.")
        if needs_config and not _has_weights(self._converted() or snapshot.folder):
            with contextlib.suppress(InputError):  # So that it is known to have them offline too.
                if snapshot.fetch(MODULES_FILE):
                    snapshot.fetch_any(pooling_files(Embedding()))
        return snapshot.folder

    def find(self, file: str) -> Path | None:
        """To take a file that cannot be reached for one that is absent would change vectors."""
        snapshot = self._snapshot
        with _fetching(f"Fetching {file} of {snapshot.repository} failed"):
            path = snapshot.fetch(file)
        if not path and file in snapshot.unreachable:
            raise Unreachable(
                f"The cache has no {file} of {snapshot.repository}, which may say how its vectors "
                "are made, and the hub cannot be asked. Run this once online, or name the model's "
                "folder."
            )
        return path

    def fetch_weights(self) -> Path:
        """The folder that has them, if any has."""
        snapshot = self._snapshot
        assert snapshot.folder
        with _fetching(self._failure):
            if converted := self._converted():
                return converted
            if _fetch_weights(snapshot):
                return snapshot.folder
            snapshot.fetch_any([WEIGHTS_FILE], is_needed=True)
            if commit := _conversion(snapshot.repository, snapshot.folder.name):
                logger.info(f"Taking the weights that {CONVERTER} made, from commit {commit}.")
                if _fetch_weights(_Snapshot(snapshot.repository, commit)):
                    write_whole(self._conversion_note, commit)
            return self._converted() or snapshot.folder

    def _converted(self) -> Path | None:
        """The cache's folder of a conversion that was checked earlier."""
        assert self._snapshot.folder
        if not self._conversion_note.exists():
            return None
        folder = self._snapshot.folder.parent / self._conversion_note.read_text()
        return folder if _has_weights(folder) else None

    @property
    def _conversion_note(self) -> Path:
        from huggingface_hub import constants

        assert self._snapshot.folder
        notes = Path(constants.HF_ASSETS_CACHE) / "roberta_jax" / "conversions" / "by_commit"
        return notes / self._snapshot.folder.name


def _has_weights(folder: Path) -> bool:
    return (folder / WEIGHTS_FILE).exists() or (folder / INDEX_FILE).exists()


def _fetch_weights(snapshot: "_Snapshot") -> bool:
    if snapshot.fetch(WEIGHTS_FILE):
        return True
    if not (index := snapshot.fetch(INDEX_FILE)):
        return False
    for part in indexed_parts(index):
        if not snapshot.fetch_any([part], is_needed=True):
            raise InputError(f"It lacks {part}, which {index.name} names.")
    return True


def _conversion(repository: str, commit: str) -> str | None:
    """The converter's one commit on top of this one. Unlike Transformers, this orders none."""
    from huggingface_hub import HfApi, errors

    api = HfApi()
    with contextlib.suppress(errors.HfHubHTTPError):  # A mirror has no pull requests.
        for request in api.get_repo_discussions(
            repository, author=CONVERTER, discussion_type="pull_request", discussion_status="open"
        ):
            if (request.author, request.title) == (CONVERTER, CONVERSION):
                commits = api.list_repo_commits(repository, revision=request.git_reference)
                if [x.commit_id for x in commits[1:2]] == [commit]:
                    return commits[0].commit_id
    return None


@dataclasses.dataclass
class _Snapshot:
    """The files of one commit of a hub repository, in the hub client's cache."""

    repository: str
    revision: str | None
    folder: Path | None = None  # Named after the commit.
    # Files that are not in the cache, and of which the hub could not say whether they exist.
    unreachable: dict[str, Exception] = dataclasses.field(default_factory=dict)

    def fetch_any(self, files: Sequence[str], is_needed: bool = False) -> bool:
        """Fetch all that exist. If one `is_needed`, fail where only the hub could have it."""
        found = [file for file in files if self.fetch(file)]
        if is_needed and not found and (unknown := [x for x in files if x in self.unreachable]):
            cause = next(iter(self.unreachable.values()))
            raise InputError(f"The cache has no {' or '.join(unknown)}. {cause}")
        return bool(found)

    def fetch(self, file: str) -> Path | None:
        import huggingface_hub

        if self.folder:
            known = huggingface_hub.try_to_load_from_cache(
                self.repository, file, revision=self.folder.name
            )
            if known is not None:
                return Path(known) if isinstance(known, str) else None
        if file.endswith(".safetensors") and not self.unreachable:
            logger.info(f"Downloading {file} of {self.repository} from the Hugging Face hub.")
        path = self._download(file, self.revision)
        if path and self.folder and self.folder not in path.parents:  # The branch has moved on.
            path = self._download(file, self.folder.name)
        if path and not self.folder:
            self.folder = path.parent
        return path

    def _download(self, file: str, revision: str | None) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            # After one failure to connect, each further file would wait through the same retries.
            only_cache = bool(self.unreachable)
            return Path(
                hf_hub_download(
                    self.repository, file, revision=revision, local_files_only=only_cache
                )
            )
        except errors.LocalEntryNotFoundError as error:
            answer = getattr(error.__cause__, "response", None)
            if answer is None:
                self.unreachable[file] = error
            elif answer.status_code != 404:  # Which a mirror may send without the hub's code.
                raise InputError(f"Asking for {file} gave status {answer.status_code}.") from None
        except errors.EntryNotFoundError:
            pass
        return None
