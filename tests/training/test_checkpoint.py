import errno
import io
from pathlib import Path

import pytest
import torch

from fgvc_lightning.training.checkpoint import AtomicCheckpointIO


@pytest.mark.parametrize("cause", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_a_broken_off_save_raises_its_cause_and_keeps_the_old_file(
    cause, tmp_path, monkeypatch
):
    class Failing(io.BytesIO):
        def write(self, data):
            if len(data) > 10_000:
                raise cause
            return super().write(data)

    path = tmp_path / "last.ckpt"
    path.write_text("old")

    with monkeypatch.context() as patch, pytest.raises(type(cause)):
        patch.setattr(Path, "open", lambda *_: Failing())
        AtomicCheckpointIO().save_checkpoint({"weights": torch.zeros(9999)}, path)

    assert path.read_text() == "old"
