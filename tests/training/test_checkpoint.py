import errno

import pytest
import torch

from fgvc_lightning.training.checkpoint import AtomicCheckpointIO


@pytest.mark.parametrize("cause", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_the_old_file_stands_during_a_save_and_after_a_broken_one(
    cause, tmp_path, monkeypatch
):
    path, save, during = tmp_path / "last.ckpt", torch.save, []
    path.write_text("old")

    class Failing:
        """Writes to the real file until the weights come."""

        def __init__(self, stream):
            self.stream, self.flush = stream, stream.flush

        def write(self, data):
            if len(data) > 10_000:
                self.stream.flush()
                during.append(path.read_bytes())
                raise cause
            return self.stream.write(data)

    monkeypatch.setattr(torch, "save", lambda what, stream: save(what, Failing(stream)))
    with pytest.raises(type(cause)):
        AtomicCheckpointIO().save_checkpoint({"weights": torch.zeros(9999)}, path)

    assert during == [b"old"] == [file.read_bytes() for file in tmp_path.iterdir()]
