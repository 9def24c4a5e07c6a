"""One agent, written for each runtime. Each module has `worker(address, queue)`, and runs in a process of its own."""
