"""What a worker does to itself when the nemesis tells it to."""

import ctypes
import os

from loaderproof.harness.probe.link import Link


def bring_about(errand: str, link: Link) -> None:
    if errand == "segfault":
        ctypes.string_at(0)
    elif errand == "exit":
        os._exit(3)
    elif errand == "raise":
        link.emit("fault", "a sample raises ValueError")
        raise ValueError("this sample is damaged")
    elif errand == "hog-gil":
        pause = ctypes.PyDLL(None).pause  # PyDLL keeps the GIL
        link.emit("fault", f"worker {os.getpid()} blocks while it holds the GIL")
        while True:
            pause()
