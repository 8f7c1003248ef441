"""The tested versions of Numba and llvmlite. Fermiac uses their internals, which any release may change."""

#: The release series of each, as in pyproject.toml.
TESTED = {"numba": "0.68", "llvmlite": "0.50"}


def check(package: str, version: str) -> None:
    """Refuse a version that is not of the tested series."""
    if ".".join(version.split(".")[:2]) != TESTED[package]:
        wanted = " ".join(f'"{name}=={series}.*"' for name, series in TESTED.items())
        raise ImportError(
            f"this release of Fermiac works with {package} {TESTED[package]}, but {version} is installed: "
            f"upgrade Fermiac, or run pip install {wanted}"
        )
