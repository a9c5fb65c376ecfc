"""Runs trials and records their histories. It knows a subject only by its name.

::

    runner ─ launcher ─▶ zygote                    imports torch once
                           └─ warden               one per trial: makes and removes the sandbox
                                └─ keeper          watches and records; the nemesis runs here
                                     └─ trainer    the probe, driving the subject
                                          └─ the subject's processes

Each level ends when the socket from above hangs up, so nothing outlives even a killed runner.
"""
