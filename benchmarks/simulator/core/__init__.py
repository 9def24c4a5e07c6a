"""Scenarios for the core alone: the two step functions and the store, with stand-ins for the workflow and its activity.

They leave out the checks, the model and Temporal, and so make some twenty times as many writes a second.
"""
