"""Vectors in the frames and dicts that the library takes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stream_wkm import WeightedKMeans
from stream_wkm.tables import from_event, from_rows

VECTORS = np.array([[1, 2], [3, 4]], np.float32)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"v": list(VECTORS), "z": [5, 6]}),
        pd.DataFrame({"v": VECTORS.tolist(), "z": [5, 6]}),
        pa.table({"v": VECTORS.tolist(), "z": [5, 6]}).to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame({"v": VECTORS, "z": [5, 6]}),
        pl.DataFrame({"v": VECTORS.tolist(), "z": [5, 6]}),
        pa.table({"v": VECTORS.tolist(), "z": [5, 6]}),
    ],
)
def test_the_elements_of_a_vector_column_are_features(frame):
    table = from_rows(frame)
    assert (table.keys, table.values.tolist()) == (["v[0]", "v[1]", "z"], [[1, 2, 5], [3, 4, 6]])
    assert from_rows(frame, ["v[0]", "v[1]"]).values.tolist() == VECTORS.tolist()


@pytest.mark.parametrize("frame", [pd.DataFrame({"v": list(VECTORS)}), pl.DataFrame({"v": VECTORS})])
def test_float32_vectors_stay_float32(frame):
    assert from_rows(frame).values.dtype == np.float32


@pytest.mark.parametrize("library", [pd, pl])
def test_a_null_vector_is_missing_and_a_short_one_is_an_error(library):
    assert np.isnan(from_rows(library.DataFrame({"v": [None, [1.0, 2.0]]})).values[0]).all()
    with pytest.raises(ValueError, match='row 1: column "v" has length 1, expected a vector of length 2'):
        from_rows(library.DataFrame({"v": [[1.0, 2.0], [3.0]]}))


def test_a_model_learnt_from_a_vector_column_labels_a_dict_with_a_vector():
    model = WeightedKMeans(2).fit(pd.DataFrame({"v": [[0, 0], [0, 1], [9, 9], [9, 8]]}))
    assert model.predict_one({"id": "a", "v": [9, 9]}) != model.predict_one({"v": np.zeros(2)})
    with pytest.raises(ValueError, match="nested"):
        from_event({"v": [[1]]})
