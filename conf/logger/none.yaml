# No curves. The run still writes metrics.json.
