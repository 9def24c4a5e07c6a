"""A support agent for several shops, behind FastAPI. README.md says how to run it."""
