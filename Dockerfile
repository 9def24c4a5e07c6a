FROM python:3.11-slim AS build
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/surecall
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY surecall surecall
RUN /opt/surecall/bin/pip install -c constraints.txt ".[all]"

FROM python:3.11-slim
ENV PATH=/opt/surecall/bin:$PATH PYTHONUNBUFFERED=1 HF_HUB_DISABLE_TELEMETRY=1
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --create-home surecall && install -d -o surecall -g surecall /home/surecall/.cache
COPY --from=build /opt/surecall /opt/surecall
WORKDIR /app
COPY worker.py deploy/worker_health.py ./
USER 10001
CMD ["python", "worker.py"]
