"""The hardened DataLoader. A folder says which process runs its code: see docs/architecture.md."""

# Under "loaderproof run" importing torch imports the loader in turn, which must not be half done.
import torch  # noqa: F401
