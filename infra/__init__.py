"""The store, and the connections to Ray, MLflow and Prefect.

All three engines call home unless told not to, and read their switches when first imported. So the
command, the flow and whatever else leads to an engine import `offline` first, and a child process
is given `SWITCHES`. `attnflow.run` starts none in its caller's process, and sets nothing there.
"""

SWITCHES = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # a head posts once even when disabled
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would build a new environment
}
