"""The one trainer, for every objective and for fine-tuning."""
