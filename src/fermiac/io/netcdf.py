"""A netCDF file: groups in ArviZ's schema, and a packed record of what that schema cannot hold."""

import errno
import io
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fermiac.errors import ModelError
from fermiac.io.files import path_of, replacing, writable_path
from fermiac.io.log import MAGIC
from fermiac.io.packing import pack, unpack
from fermiac.runtime.parallel import for_each

ATTRIBUTES = {"inference_library": "fermiac"}  # of each of ArviZ's groups
FORMAT = 1
_HDF5 = b"\x89HDF\r\n\x1a\n"
#: How netCDF-4 names the HDF5 dimension scale of a dimension that has no labels.
_BARE = "This is a netCDF dimension but not a netCDF variable.{:10}"
_DATES = {"units": "nanoseconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_YEARS = 292  # that nanoseconds span either side of 1970


class Group(NamedTuple):
    """Arrays with the names of their dimensions, and the labels along each dimension."""

    variables: dict[str, tuple[list[str], Any]]
    coords: dict[str, Any]


def write(
    path: Any,
    groups: Mapping[str, Group],
    texts: Mapping[str, str],
    record: Any,
    needed: Mapping[str, Mapping[str, Any]],
) -> None:
    """Replace the file at `path`. `needed` are those of the groups' arrays that `read` returns."""
    import h5py

    sums = {group: {name: _checksum(x) for name, x in arrays.items()} for group, arrays in needed.items()}
    content = np.frombuffer(pack((sums, record)), np.uint8)

    def fill(sink: _Sink) -> None:
        with h5py.File(sink, "w", track_order=True) as file:
            file.attrs.update(texts, fermiac_format=[FORMAT])
            for name, group in groups.items():
                _add_group(file, name, group, ATTRIBUTES)
            own = Group({"record": (["byte"], content)}, {})
            _add_group(file, "fermiac", own, {"crc32": [_checksum(content)]})

    with replacing(writable_path(path)) as partial, _Sink(partial.fileno(), "r+", closefd=False) as sink:
        for_each(fill, [sink], 1, sink.abandon)  # on another thread, where Ctrl-C cannot strike inside HDF5
        if sink.failure:
            raise sink.failure


class _Sink(io.FileIO):
    """A file that keeps its first error in `failure` and drops later writes: HDF5 cannot recover from one."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = OSError(*error.args)  # without the traceback, which would hold HDF5's buffer
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.failure = OSError(*error.args)
        return 0

    def abandon(self) -> None:
        self.failure = InterruptedError()


def _add_group(file: Any, name: str, group: Group, attributes: Mapping[str, Any]) -> None:
    """Write a netCDF group with h5py alone, which takes a tenth of the time that xarray does."""
    home, scales = file.create_group(name, track_order=True), {}
    home.attrs.update(attributes)
    for variable, (dims, array) in group.variables.items():
        for dim, length in zip(dims, array.shape, strict=True):
            if dim not in scales:
                scales[dim] = _add_scale(home, _escaped(dim), length, group.coords.get(dim))
        dataset = _add_array(home, _escaped(variable), array)
        for axis, dim in zip(dataset.dims, dims, strict=True):
            axis.attach_scale(scales[dim])


def _add_scale(home: Any, name: str, length: int, labels: Any) -> Any:
    """Write a dimension. Labels that netCDF has no type for become text; the record has them exactly."""
    import h5py

    if labels is None:
        scale = home.create_dataset(name, (length,), "f4")
    elif labels.dtype.kind in "iuf":
        scale = home.create_dataset(name, data=labels)
    elif labels.dtype.kind == "M" and _fit_nanoseconds(labels):
        scale = home.create_dataset(name, data=labels.astype("M8[ns]").view(np.int64))
        scale.attrs.update(_DATES)
    else:
        texts = [_escaped(str(label)) for label in labels]
        if len(set(texts)) < len(texts):  # such as 1 and "1", which ArviZ must tell apart
            texts = [f"{text} #{position}" for position, text in enumerate(texts)]
        scale = home.create_dataset(name, data=texts, dtype=h5py.string_dtype())
    scale.make_scale(_BARE.format(length) if labels is None else name)
    return scale


def _fit_nanoseconds(dates: Any) -> bool:
    return np.can_cast(dates.dtype, "M8[ns]") and all(abs(dates.astype("M8[Y]").astype(float)) < _YEARS)


def _add_array(home: Any, name: str, array: Any) -> Any:
    stored = array.view(np.int8) if array.dtype == bool else array  # netCDF has no booleans
    dataset = home.create_dataset(name, data=stored)
    if array.dtype == bool:
        dataset.attrs["dtype"] = "bool"
    return dataset


def read(path: Any) -> tuple[Any, dict[str, dict[str, Any]]]:
    """The record and the needed arrays of a file, checked to be as they were written."""
    import h5py

    if not (place := path_of(path)).exists():
        raise FileNotFoundError(errno.ENOENT, "there is no saved fit", str(path))
    # Given a name, HDF5 would share the file with any reader in this process, and refuse other locking flags.
    with place.open("rb") as raw:
        if not (start := raw.read(len(MAGIC))) or not _HDF5.startswith(start[: len(_HDF5)]):
            raise ModelError(f"{path} {_foreign(start)}: fm.load reads what fit.save wrote")
        try:
            with h5py.File(raw, "r") as file:
                return _read(file, path)
        except (ModelError, MemoryError):
            raise
        except Exception as error:
            raise ModelError(f"{path} is truncated or damaged ({error}): copy or save it again") from error


def _foreign(start: bytes) -> str:
    if start == MAGIC:
        return "is a checkpoint, which resumes when it is passed to fm.sample as checkpoint="
    return "is not a saved Fermiac fit, nor any netCDF-4 file" if start else "is empty, perhaps truncated"


def _read(file: Any, path: Any) -> tuple[Any, dict[str, dict[str, Any]]]:
    if "fermiac_format" not in file.attrs:
        raise ModelError(f"{path} is not a saved Fermiac fit, but a file of another program: try xarray")
    if (version := int(np.ravel(file.attrs["fermiac_format"])[0])) > FORMAT:
        raise ModelError(
            f"{path} has the newer format {version}, and this version reads up to {FORMAT}: upgrade Fermiac"
        )
    sums, record = unpack(_array(file["fermiac/record"], np.ravel(file["fermiac"].attrs["crc32"])[0]))
    arrays = {
        group: {name: _array(file[group][_escaped(name)], total) for name, total in totals.items()}
        for group, totals in sums.items()
    }
    return record, arrays


def _array(dataset: Any, checksum: int) -> Any:
    array = dataset[...]
    if _checksum(array) != checksum:
        raise ValueError(f"{dataset.name} does not match its checksum")
    return array.view(bool) if array.dtype == np.int8 else array


def _checksum(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _escaped(text: str) -> str:
    """A name or label for HDF5, which takes neither NUL, nor half a surrogate pair, nor the name "."."""
    return "\\." if text == "." else text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
