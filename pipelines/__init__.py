"""The stages as plain functions, and the DAG and artifact store that join them."""
