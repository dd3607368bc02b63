"""Files of a model on the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError

from scene_lib.data.transfer import RETRY_STATUS_CODES
from scene_lib.runtime import settings
from scene_lib.runtime.errors import UnavailableError

TENSORS = "model.safetensors"
# The commits that the project's published results use. Other repositories are read at `main`.
REVISIONS = {
    "Intel/dpt-large": "bc15f29aa3a80d532f2ed650b5e16ac48d8958f9",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "timm/mobilenetv3_small_100.lamb_in1k": "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "timm/vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
}


def format_hub_url(repository: str, name: str) -> str:
    """Return the URL of the file `name` in `repository`, at its pinned revision if it has one."""
    return hf_hub_url(repository, name, revision=REVISIONS.get(repository, "main"))


def fetch_hub_file(repository: str, name: str, manual_path: str) -> Path:
    """Return the local path of a model's file, downloading it if necessary.

    Parameters
    ----------
    repository : str
        The Hub repository, such as "timm/resnet18.a1_in1k".
    name : str
        The file's path in the repository.
    manual_path : str
        The path, relative to the data directory's `weights`, of a manual copy that takes precedence.

    Returns
    -------
    Path
        The manual copy, else the Hub cache's file at the pinned revision or at `main`, else a new download.
    """
    manual_copy = settings.get_data_directory() / "weights" / manual_path
    if manual_copy.exists():
        return manual_copy
    revision = REVISIONS.get(repository, "main")
    # A cache hit needs no request. A file cached at `main` is what the user's saved models were fitted with.
    for cached_revision in (revision, "main"):
        if isinstance(cached_path := try_to_load_from_cache(repository, name, None, cached_revision), str):
            return Path(cached_path)
    try:
        if not settings.is_offline():
            _check_reachable(format_hub_url(repository, name))
        return Path(hf_hub_download(repository, name, revision=revision, local_files_only=settings.is_offline()))
    # The errors of the Hub's client, its HTTP library and the file system have no common base class.
    except Exception as error:
        raise UnavailableError(
            f"The weights of {repository} could not be downloaded ({type(error).__name__}). "
            f"Fetch {format_hub_url(repository, name)} and save it as {manual_copy}."
        ) from error


def _check_reachable(url: str) -> None:
    """Raise immediately if there is no network, where `hf_hub_download` would retry for half a minute."""
    try:
        get_hf_file_metadata(url, timeout=10)
    except HfHubHTTPError as error:
        # `hf_hub_download` retries these with backoff.
        if error.response.status_code not in RETRY_STATUS_CODES:
            raise
