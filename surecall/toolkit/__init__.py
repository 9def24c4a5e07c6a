"""Tools for an operations assistant, each switched on by its settings. Users import them from `surecall.tools.ops`."""
