import collections
import io
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from zoo_core.api import InputError
from zoo_core.importing.archive import _tensors, read_statistics
from zoo_core.importing.inert_pickle import as_array, as_table, read_pickle

PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@given(PLAIN, st.sampled_from([3, 4, 5]))
def test_plain_data_is_read_as_pickle_reads_it(value, protocol):
    assert read_pickle(pickle.dumps([value, value], protocol)) == [value, value]


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_arrays_keep_their_values(protocol):
    table = np.arange(6).reshape(2, 3)
    arrays = collections.OrderedDict(a=table.astype(">f4"), b=table.T, c=np.float64(2.5), d=table > 2, e=3)
    for name, array in as_table(read_pickle(pickle.dumps(arrays, protocol))).items():
        np.testing.assert_array_equal(as_array(array), arrays[name], strict=True)


def test_tensors_keep_their_offsets_and_strides():
    table, file = torch.arange(12.0).reshape(3, 4), io.BytesIO()
    tensors = {"a": table.T[1:], "b": torch.nn.Parameter(table), "c": table.double()}
    torch.save(tensors, file)
    found = _tensors(file.getvalue())
    assert {name: found[name].tolist() for name in found} == {name: own.tolist() for name, own in tensors.items()}


def test_nothing_in_a_pickle_runs(tmp_path):
    (tmp_path / "statistics.pkl").write_bytes(pickle.dumps(MakesAFolder(tmp_path / "made")))
    with pytest.raises(InputError, match=r"VecNormalize\.save"):
        read_statistics(tmp_path / "statistics.pkl")
    assert not (tmp_path / "made").exists()


@given(st.integers(0, 200), st.binary(max_size=3))
def test_a_damaged_pickle_gives_only_value_errors(place, junk):
    data = pickle.dumps({"a": [np.ones(2), (1, "b")], "c": collections.OrderedDict(d={1})}, 4)
    try:
        read_pickle(data[:place] + junk + data[place + 1 :])
    except Exception as error:
        assert isinstance(error, ValueError)  # noqa: PT017


def test_a_file_that_is_no_model_is_named(tmp_path):
    (tmp_path / "text.zip").write_text("hello")
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("data", "{}")
    for name, message in [
        ("text", "is damaged, or is not a model"),
        ("other", r"policy\.pth"),
        ("gone", "Cannot read"),
    ]:
        with pytest.raises(InputError, match=message):
            zoo_core.import_sb3(tmp_path / f"{name}.zip", "CartPole-v1", tmp_path / "policy.safetensors")
