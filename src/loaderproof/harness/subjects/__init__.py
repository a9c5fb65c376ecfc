"""Each kind of subject, behind ``base.Adapter``. The runner knows nothing else about them."""

from loaderproof.harness.subjects.base import Adapter
from loaderproof.harness.subjects.command import CommandAdapter
from loaderproof.harness.subjects.loader import LoaderAdapter
from loaderproof.harness.subjects.monitor import MonitorAdapter
from loaderproof.harness.subjects.training import TrainingAdapter
from loaderproof.model.schedule import SubjectKind

ADAPTERS: dict[SubjectKind, type[Adapter]] = {
    "loader": LoaderAdapter,
    "monitor": MonitorAdapter,
    "command": CommandAdapter,
    "training": TrainingAdapter,
}
