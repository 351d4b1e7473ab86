import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
# A command that fails does not stop a notebook, so each names what it must leave:
# a file, some text, and a number of figures.
OUTCOMES = {
    "quick-start": ("quick-start/model.onnx", "test/ece", 0),
    "reading-an-ablation": ("noise-score/table.csv", "Best on validation", 1),
    "what-the-model-looks-at": ("HERBS/result.json", "on_object", 4),
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda p: p.stem)
def test_notebook_runs_on_the_public_api(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code), "clear the outputs"
    assert not any(re.search(r"fgvc_lightning\.\w", cell.source) for cell in code)

    for cell in code:
        cell.source = re.sub(r"(?m)^epochs = \d+", "epochs = 1", cell.source)
    NotebookClient(notebook, timeout=900).execute(cwd=tmp_path)
    outputs = [output for cell in code for output in cell.outputs]
    file, text, figures = OUTCOMES[path.stem]
    assert not [output for output in outputs if output.output_type == "error"]
    assert (tmp_path / "results" / file).exists() and text in str(outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == figures
