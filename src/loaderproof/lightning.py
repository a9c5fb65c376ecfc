"""The monitor as a callback for Lightning, under either of its names."""

import importlib.util
import os
import sys
from typing import Any

from loaderproof.monitor.api import Monitor, Sample

if "lightning" not in sys.modules and (
    "pytorch_lightning" in sys.modules or not importlib.util.find_spec("lightning")
):
    from pytorch_lightning import Callback
else:
    from lightning.pytorch import Callback

__all__ = ["MonitorCallback"]


class MonitorCallback(Callback):  # type: ignore[misc]
    """Sends rank 0's samples to the trainer's loggers, at the first batch to end after each.

    Args:
        interval: the seconds between samples.
        log: a JSON Lines file to which each sample is appended.
        prefix: goes in front of every key.
    """

    def __init__(
        self,
        *,
        interval: float = 1.0,
        log: str | os.PathLike[str] | None = None,
        prefix: str = "resources/",
    ) -> None:
        Monitor(interval=interval, log=log)  # so that a bad argument raises here
        self._interval = interval
        self._log = log
        self._prefix = prefix
        self._monitor: Monitor | None = None
        self._unsent: list[Sample] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_monitor": None}

    def _keep(self, sample: Sample) -> None:
        self._unsent[:] = [sample]

    def _send(self, trainer: Any, *_: Any, **__: Any) -> None:
        if self._unsent:
            metrics = {self._prefix + name: value for name, value in self._unsent.pop().items()}
            for logger in trainer.loggers:
                logger.log_metrics(dict(metrics), step=trainer.global_step)

    def _stop(self) -> None:
        monitor, self._monitor = self._monitor, None
        if monitor:
            monitor.stop()

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if trainer.is_global_zero and self._monitor is None:
            self._monitor = Monitor(
                interval=self._interval, log=self._log, callbacks=[self._keep], skip_unknown=True
            )
            self._monitor.start()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._stop()
        self._send(trainer)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._stop()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._stop()

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _send
