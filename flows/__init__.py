"""Prefect flows, deployments and the `mvp` command."""
