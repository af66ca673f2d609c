"""The client of the Hugging Face hub. It is imported only when a model has to be downloaded."""

from types import ModuleType

LONGEST_WAIT_SEC = 24 * 3600


def hub_client() -> ModuleType:
    import huggingface_hub
    from huggingface_hub import constants

    # Behind a mirror, HF_HUB_ETAG_TIMEOUT is often set to decades, and the client's wait for a connection overflows.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT_SEC)
    return huggingface_hub
