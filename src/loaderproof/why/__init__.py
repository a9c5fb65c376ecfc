"""Says why a running job is stuck. It only reads: no signal, no ptrace, nothing inside the job."""
