"""Comparing models on a file of cases. The way in is `surecall eval`."""
