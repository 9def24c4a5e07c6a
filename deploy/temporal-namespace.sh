#!/bin/sh
# Makes the namespace unless it exists. The server's port opens a little before it answers.
set -u

for _ in $(seq 60); do
    temporal operator namespace describe --namespace default >/dev/null 2>&1 && exit 0
    temporal operator namespace create --namespace default --retention 720h
    sleep 2
done
echo "Temporal at $TEMPORAL_ADDRESS made no namespace: see 'docker compose logs temporal'." >&2
exit 1
