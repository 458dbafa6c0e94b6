"""What SummaryWriter writes, read back from its event files."""

import io

import numpy as np
import pytest

import lightgrad as lg

event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")


def values_in(folder):
    """A record is its length, a checksum, an event and a checksum."""
    for path in sorted(folder.glob("events.*")):
        file = io.BytesIO(path.read_bytes())
        while head := file.read(12):
            event = event_pb2.Event.FromString(file.read(int.from_bytes(head[:8], "little") + 4)[:-4])
            yield from ((value.tag, (event.step, value)) for value in event.summary.value)


def test_events(tmp_path):
    images = pytest.importorskip("PIL.Image")
    x = lg.tensor([-1.0, 0.5, 2.0], requires_grad=True)
    with lg.utils.tensorboard.SummaryWriter(tmp_path) as writer:
        writer.add_scalar("train loss", x.sum().bfloat16(), lg.tensor(3))
        writer.add_scalar("exact", 0.1, global_step=4, new_style=True, double_precision=True)
        writer.add_scalars("both", {"a": x[1], "b": 2}, 5)
        writer.add_histogram("weights", values=x, global_step=6)
        writer.add_image("picture", x.view(1, 3), 7, dataformats="HW")
        writer.add_text("note", "hello")
        writer.add_embedding(x.view(3, 1), metadata=list("abc"))
        with pytest.warns(UserWarning, match="no graph is written"):
            writer.add_graph(lg.nn.ReLU(), x)
    writer.add_hparams({"lr": x[1]}, {"score": x[2]}, run_name="trial")
    writer.close()

    found = dict(values_in(tmp_path))
    assert writer.log_dir == writer.get_logdir() == str(tmp_path)
    assert [step for step, _ in found.values()] == [3, 4, 6, 7, 0]
    assert (found["train loss"][1].simple_value, found["exact"][1].tensor.double_val) == (1.5, [0.1])
    histogram = found["weights"][1].histo
    assert (histogram.min, histogram.max, histogram.num, histogram.sum) == (-1, 2, 3, 1.5)
    picture = images.open(io.BytesIO(found["picture"][1].image.encoded_image_string))
    assert np.array(picture)[0, :, 0].tolist() == [0, 127, 255]
    assert found["note/text_summary"][1].tensor.string_val == [b"hello"]
    assert (tmp_path / "00000/default/tensors.tsv").read_text().split() == ["-1.0", "0.5", "2.0"]
    assert dict(values_in(tmp_path / "both_a"))["both"][1].simple_value == 0.5
    assert dict(values_in(tmp_path / "trial"))["score"][1].simple_value == 2
