"""The script that one would write without stream-wkm: python parquet_peer.py INPUT OUTPUT K FEATURES."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.cluster import MiniBatchKMeans


def main(source: str, target: str, k: str, features: str) -> None:
    model, file = MiniBatchKMeans(int(k), batch_size=1024, random_state=0), pq.ParquetFile(source)
    with pq.ParquetWriter(target, file.schema_arrow.append(pa.field("cluster", pa.int32()))) as writer:
        for batch in file.iter_batches(16_384):
            if "," in features:
                points = np.column_stack([batch[name] for name in features.split(",")])
            else:
                points = batch[features].flatten().to_numpy().reshape(len(batch), -1)
            writer.write_batch(batch.append_column("cluster", pa.array(model.partial_fit(points).labels_)))


main(*sys.argv[1:])
