"""Surecall beside a bare workflow, Pydantic AI, OpenAI Agents and the LangGraph plugin. See docs/benchmarks.md."""
