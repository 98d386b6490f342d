"""Run the ONNX snippet of an export's card."""

import contextlib
import io
import re


def snippet_of(folder):
    card = (folder / "README.md").read_text()
    return re.search(r"## Use with ONNX Runtime.*?```python\n(.*?)```", card, re.DOTALL)[1]


def printed_by_snippet(folder, edit=("", "")):
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(snippet_of(folder).replace(*edit), {})
    return printed.getvalue().strip()
