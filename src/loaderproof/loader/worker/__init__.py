"""The code that runs in a worker process. With ``num_workers=0`` the trainer uses ``fetching``."""
