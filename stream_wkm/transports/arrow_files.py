"""Parquet and Arrow IPC files, through pyarrow."""

import io
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_READ_BUFFER = 1 << 18  # for each Parquet column; without one, whole row groups are read into memory
_MAPPED_FROM = 64 << 20  # bytes in an Arrow batch from which the file is mapped instead of read
_TRIAL_ROWS, _DENSE = 256, 0.95  # vectors that compress no smaller than this in a trial are left as they are
_WRITE_VALUES = 1 << 14  # encoded in one step: more is quicker, but overshoots the size of a page

#: Each batch, and the part of the file that has been read with it.
type Batches = Iterator[tuple[pa.RecordBatch, float]]


def read_batches(path: str, kind: str, rows_for: Callable[[float], int], skip: int = 0) -> Batches:
    """All but the first `skip` rows. `rows_for` gives the length of a batch from the size of a row."""
    try:
        for batch, done in _parquet(path, rows_for) if kind == "Parquet" else _arrow(path):
            step = rows_for(batch.get_total_buffer_size() / max(len(batch), 1))
            step = len(batch) if len(batch) < 2 * step else step
            for start in range(skip, len(batch), step or 1):
                yield batch.slice(start, step), done
            skip = max(0, skip - len(batch))
    except pa.ArrowException as error:
        if isinstance(error, MemoryError):
            raise
        raise ValueError(str(error)) from None


def _parquet(path: str, rows_for: Callable[[float], int]) -> Batches:
    with pq.ParquetFile(
        path, buffer_size=_READ_BUFFER, pre_buffer=False, page_checksum_verification=True
    ) as file:
        total, done = file.metadata.num_rows, 0
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            # Repeated values take next to no room in the file, so count them too.
            values = sum(group.column(i).num_values for i in range(group.num_columns))
            size = max(group.total_byte_size, 4 * values) / max(group.num_rows, 1)
            for batch in file.iter_batches(rows_for(size), [index], use_threads=False):
                done += len(batch)
                yield batch, done / max(total, 1)
        if done != total:
            raise ValueError(f"{done:,} of its {total:,} rows could be read")


def _arrow(path: str) -> Batches:
    with pa.OSFile(path) as file:
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        if not is_stream:
            reader = pa.ipc.open_file(file)
            count = reader.num_record_batches
            if file.size() > count * _MAPPED_FROM:
                reader = pa.ipc.open_file(pa.memory_map(path))
            batches = ((reader.get_batch(i), i / count) for i in range(count))
        else:
            batches = ((batch, file.tell() / file.size()) for batch in pa.ipc.open_stream(file))
        for batch, done in batches:
            batch.validate(full=True)  # or damaged offsets would be followed out of bounds
            yield batch, done


class ParquetWriter:
    """The first rows show how to encode each column."""

    def __init__(self, path: str, first: pa.Table) -> None:
        self._schema = pa.schema(map(_storable, first.schema), first.schema.metadata)
        pq.write_table(self._stored(first.slice(0, _TRIAL_ROWS)), trial := io.BytesIO(), use_dictionary=False)
        found = pq.read_metadata(trial)
        leaves = {leaf.path: leaf for leaf in found.schema}
        floats = {name for name, leaf in leaves.items() if leaf.physical_type in ("FLOAT", "DOUBLE")}
        vectors = {name for name, leaf in leaves.items() if leaf.max_repetition_level}
        chunks = map(found.row_group(0).column, range(found.num_columns))
        dense = (
            floats
            & vectors
            & {
                c.path_in_schema
                for c in chunks
                if c.total_compressed_size > _DENSE * c.total_uncompressed_size
            }
        )
        # Dictionaries seldom pay for floats, nor compression for embeddings. No query uses a vector's range.
        self._writer = pq.ParquetWriter(
            path,
            self._schema,
            use_dictionary=list(leaves.keys() - floats),
            compression={name: "none" if name in dense else "snappy" for name in leaves},
            write_statistics=list(leaves.keys() - vectors),
            write_batch_size=_WRITE_VALUES,
        )

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(self._stored(table))

    def _stored(self, table: pa.Table) -> pa.Table:
        columns = [
            column if column.type == field.type else pa.chunked_array(map(_without_views, column.chunks))
            for column, field in zip(table.columns, self._schema, strict=True)
        ]
        return pa.table(columns, schema=self._schema)

    def close(self) -> None:
        self._writer.close()


class ArrowWriter:
    """A column's dictionary can only grow in such a file, so each batch is recoded to the values so far."""

    def __init__(self, path: str, first: pa.Table) -> None:
        self._file = pa.OSFile(path, "w")
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
        self._writer = pa.ipc.new_file(self._file, first.schema, options=options)
        self._values: dict[int, pa.Array] = {}

    def write(self, table: pa.Table) -> None:
        for batch in table.combine_chunks().to_batches():
            columns = [self._recoded(*each) for each in enumerate(batch.columns)]
            self._writer.write_batch(pa.record_batch(columns, table.schema))

    def close(self) -> None:
        with self._file:
            self._writer.close()

    def _recoded(self, place: int, column: pa.Array) -> pa.Array:
        if not pa.types.is_dictionary(column.type):
            return column
        own = _without_views(column).dictionary
        known = self._values.get(place, own)
        self._values[place] = known = pa.concat_arrays([known, own.filter(pc.invert(pc.is_in(own, known)))])
        indices = pc.index_in(own, known).take(column.indices).cast(column.type.index_type)
        return pa.DictionaryArray.from_arrays(
            indices, known.cast(column.type.value_type), ordered=column.type.ordered
        )


def _storable(field: pa.Field) -> pa.Field:
    """Polars keeps categories as string views, which pyarrow can neither search nor put into Parquet."""
    kind = field.type
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return field.with_type(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    return field


def _without_views(column: pa.Array) -> pa.Array:
    values = column.dictionary.cast(_storable(pa.field("", column.type)).type.value_type)
    return pa.DictionaryArray.from_arrays(column.indices, values, ordered=column.type.ordered)


WRITERS: dict[str, type[ParquetWriter | ArrowWriter]] = {"Parquet": ParquetWriter, "Arrow": ArrowWriter}
