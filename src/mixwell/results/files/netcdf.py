"""NetCDF-4 files, written and read back as the HDF5 files that they are.

The layout is that of the NetCDF User's Guide, "The NetCDF-4 Format", and of the "HDF5 Dimension
Scale Specification". HDF5's own call to attach a dimension rereads all that share it, so xarray's
time grows as the square of the number of variables. Here each list of references is written once.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import mixwell
from mixwell.results.tree import Group

_WRITER = b"version=2,mixwell="
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_USE = np.dtype([("dataset", h5py.ref_dtype), ("dimension", np.uint32)], align=True)


def write_netcdf(path: Path, groups: Mapping[str, Group], attributes: Mapping[str, Any]) -> None:
    with h5py.File(path, "w", track_order=True) as file:
        file.attrs.update(attributes)
        libraries = f"{mixwell.__version__},hdf5={h5py.version.hdf5_version}"
        file.attrs["_NCProperties"] = np.bytes_(_WRITER + libraries.encode())
        numbers = itertools.count()
        for name, group in groups.items():
            _write_group(file.create_group(name, track_order=True), group, numbers)


def _write_group(node: h5py.Group, group: Group, numbers: Iterator[int]) -> None:
    node.attrs.update(group.attributes)
    sizes = {dim: len(labels) for dim, labels in group.coordinates.items()}
    for dims, values in group.variables.values():
        sizes.update(zip(dims, values.shape))
    scales = {}
    for dim, size in sizes.items():
        labels = group.coordinates.get(dim)
        scale = scales[dim] = _dataset(
            node, dim, np.zeros(size, "f4") if labels is None else labels
        )
        scale.make_scale(f"{_BARE_DIMENSION}{size:10}" if labels is None else dim)
        scale.attrs["_Netcdf4Dimid"] = np.int32(next(numbers))
    uses: dict[str, list[tuple[h5py.Reference, int]]] = {dim: [] for dim in scales}
    references = {dim: np.array([scale.ref], h5py.ref_dtype) for dim, scale in scales.items()}
    for name, (dims, values) in group.variables.items():
        variable = _dataset(node, name, values)
        listed, reference = np.empty(len(dims), h5py.vlen_dtype(h5py.ref_dtype)), variable.ref
        for axis, dim in enumerate(dims):
            listed[axis] = references[dim]
            uses[dim].append((reference, axis))
        variable.attrs["DIMENSION_LIST"] = listed
    for dim, users in uses.items():
        if users:
            scales[dim].attrs["REFERENCE_LIST"] = np.array(users, _USE)


def _dataset(node: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    is_flag = values.dtype == bool
    dataset = node.create_dataset(
        name,
        data=values.astype(np.int8) if is_flag else values,
        dtype=h5py.string_dtype() if values.dtype == object else None,
        # To NetCDF, a dimension of no length is one that can grow.
        maxshape=None if values.size else tuple(size or None for size in values.shape),
        track_order=True,
    )
    if is_flag:
        dataset.attrs["dtype"] = "bool"  # As xarray marks it.
    return dataset


def read_netcdf(path: Path) -> tuple[dict[str, dict[str, np.ndarray]], dict[str, Any]] | None:
    """Each group's arrays and the root's attributes, or None if another program wrote the file."""
    with h5py.File(path, "r") as file:
        writer = file.attrs.get("_NCProperties")
        if not (isinstance(writer, bytes) and writer.startswith(_WRITER)):
            return None
        groups = {
            name: {
                key: _values(part) for key, part in node.items() if isinstance(part, h5py.Dataset)
            }
            for name, node in file.items()
            if isinstance(node, h5py.Group)
        }
        return groups, dict(file.attrs)


def _values(dataset: h5py.Dataset) -> np.ndarray:
    values = dataset[...]
    return values.astype(bool) if values.dtype == np.int8 and "dtype" in dataset.attrs else values
