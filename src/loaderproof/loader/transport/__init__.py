"""What the trainer and a worker share: messages, the socket and the shared memory between them."""
