import io
import time

from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from zoo_core.training.observers.event_files import framed, hyperparameters


def test_records_and_hyperparameters_are_those_that_tensorboard_writes(monkeypatch):
    for event in (b"", bytes(range(256)) * 2):
        RecordWriter(file := io.BytesIO()).write(event)
        assert framed(event) == file.getvalue()

    def opened(summary):
        plugin = summary.value[0].metadata.plugin_data
        content, plugin.content = HParamsPluginData.FromString(plugin.content), b""
        return summary, content

    monkeypatch.setattr(time, "time", lambda: 5.0)
    table = {"rate": 0.1, "seed": 3, "double": True, "env": "Maße"}
    assert opened(hyperparameters(table)) == opened(hparams_pb(table))
