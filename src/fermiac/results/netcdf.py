"""A netCDF file: groups in ArviZ's schema, and a packed record of what that schema cannot hold."""

import errno
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.results.draws import Arrays
from fermiac.results.files import path_of, replacing, writable_path
from fermiac.results.packing import pack, unpack

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1
_HDF5 = b"\x89HDF\r\n\x1a\n"


def write(path: Any, tree: "xr.DataTree", record: Any, needed: Mapping[str, Arrays]) -> None:
    """Replace the file at `path`. `needed` are those of the tree's arrays, by group, that `read` returns."""
    import xarray as xr

    place = writable_path(path)
    sums = {group: {name: _checksum(x) for name, x in arrays.items()} for group, arrays in needed.items()}
    content = np.frombuffer(pack((sums, record)), np.uint8)
    groups = {name: _storable(child.to_dataset()) for name, child in tree.children.items()}
    groups["fermiac"] = xr.Dataset({"record": ("byte", content)}, attrs={"crc32": _checksum(content)})
    groups["/"] = xr.Dataset(attrs={**tree.attrs, "fermiac_format": FORMAT})
    # HDF5 does not recover from a failed write, so it writes to memory and Python writes the file.
    image = xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf")
    with replacing(place) as file:
        file.write(image)


def read(path: Any) -> tuple[Any, dict[str, dict[str, Any]]]:
    """The record and the needed arrays of a file, checked to be as they were written."""
    import h5py

    if not (place := path_of(path)).exists():
        raise FileNotFoundError(errno.ENOENT, "there is no saved fit", str(path))
    with place.open("rb") as raw:
        if not _HDF5.startswith(start := raw.read(32)[: len(_HDF5)]) or not start:
            raise ModelError(f"{path} {_foreign(start)}: fm.load reads what fit.save wrote")
    try:
        with h5py.File(place, "r", locking=False) as file:
            return _read(file, path)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{path} is truncated or damaged ({error}): copy or save it again") from error


def _foreign(start: bytes) -> str:
    if start == b"fermiac ":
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
        group: {name: _array(_variable(file[group], name), total) for name, total in totals.items()}
        for group, totals in sums.items()
    }
    return record, arrays


def _variable(group: Any, name: str) -> Any:
    return group[_printable(name)]


def _array(dataset: Any, checksum: int) -> Any:
    array = dataset[...]
    if _checksum(array) != checksum:
        raise ValueError(f"{dataset.name} does not match its checksum")
    return array.view(bool) if array.dtype == np.int8 else array  # netCDF has no booleans


def _checksum(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _storable(dataset: "xr.Dataset") -> "xr.Dataset":
    """With text for the labels that netCDF has no type for. The record keeps them as they were."""
    texts = {
        dim: np.array([_printable(str(label)) for label in index], str)
        for dim, index in dataset.indexes.items()
        if not _is_native(index)
    }
    names = {name: new for name in map(str, dataset.variables) if (new := _printable(name)) != name}
    return dataset.assign_coords(texts).rename(names)


def _is_native(index: Any) -> bool:
    kind = index.dtype.kind if isinstance(index.dtype, np.dtype) else "O"
    if kind == "M":  # xarray reads dates as nanoseconds, which span only these years
        return bool(1678 < index.year.min() <= index.year.max() < 2262)
    return kind in "iuf"


def _printable(text: str) -> str:
    """HDF5 takes neither NUL, nor half a surrogate pair, nor the name "."."""
    return "\\." if text == "." else text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
