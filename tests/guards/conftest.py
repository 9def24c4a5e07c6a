from tests.memory import temporal as temporal
