"""Make and check an export's ONNX files."""

import logging

import onnx

from roberta_jax.checkpoints.huggingface import write_huggingface
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.onnx_files import FLOAT_FILE, INT8_FILE, write_record
from roberta_jax.checkpoints.onnx_report import OnnxReport
from roberta_jax.deployment.float_check import check_against
from roberta_jax.deployment.graph_files import save_and_open
from roberta_jax.deployment.int8_check import Int8Check, Int8Refused
from roberta_jax.deployment.int8_rows import Int8Rows
from roberta_jax.deployment.tracing import trace
from roberta_jax.inference.onnx_heads import signature_of
from roberta_jax.inference.predictor import Predictor
from roberta_jax.inference.settings import as_asked
from roberta_jax.model.heads.head import Head
from roberta_jax.storage import Path

logger = logging.getLogger(__name__)


def make_onnx(
    source: Predictor, head: Head, folder: Path, int8_rows: Int8Rows | None
) -> OnnxReport:
    """Exports into an empty, local folder. Without rows, it makes no int8 file."""
    write_huggingface(source.model, head, folder)
    exported, _ = as_asked(open_model(folder, type(head)), source.settings)
    signature = signature_of(exported.architecture, exported.required_head)
    logger.info("Tracing the model into ONNX.")
    graph = trace(str(folder), signature)
    run = save_and_open(graph, folder / FLOAT_FILE)
    difference = check_against(source.model, head, signature, run)
    scores, refusal = None, ""
    if int8_rows:
        onnx.load_external_data_for_model(graph, str((folder / FLOAT_FILE).parent))
        exact = Predictor(exported, source.settings, given_graph=run)
        try:
            scores = Int8Check(exact, graph, signature, int8_rows).write_best(folder / INT8_FILE)
        except Int8Refused as error:
            refusal = str(error)
    write_record(exported, folder)
    return OnnxReport(source.task.max_length, difference, scores, refusal)
