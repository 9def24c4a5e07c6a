"""The programs that Surecall runs on this machine: Temporal's dev server and Ollama."""
