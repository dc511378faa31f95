"""The bridge to PyTorch. Importing this imports PyTorch."""

from .._base.tensors import share_the_card

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "cpax.torch needs PyTorch: pip install torch", name="torch"
    ) from error

share_the_card()
