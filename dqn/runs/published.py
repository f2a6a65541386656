"""Policies that are named by an address, and where their results go, as nothing goes beside one."""

import json
import re
from contextlib import suppress
from pathlib import Path

from dqn.errors import ConfigError, DqnError, explain
from dqn.runs.folder import LATEST_POLICY
from dqn.runs.location import DISTRIBUTION, OUTPUTS
from dqn.support.extras import require_extra
from dqn.support.terminal import printable

LIBRARY = DISTRIBUTION  # as a card names it
CONFIG = "config.json"
HUB_ADDRESS = re.compile(r"hf://(\w[\w.-]*/\w[\w.-]*)/?(?:@(\w[\w./-]*))?", re.ASCII)
PACKAGE = Path(__file__).parents[1]
PRETRAINED, PRETRAINED_FOLDER = "pretrained:", PACKAGE / "pretrained"


def is_address(given: str) -> bool:
    """Whether this names a policy by something other than a path. A drive has one letter."""
    return bool(re.match(rf"{PRETRAINED}|[a-z]{{2,}}://", given))


def pretrained_policies() -> dict[str, Path]:
    """The policies that come with the package, by game."""
    return {path.stem: path for path in sorted(PRETRAINED_FOLDER.glob("*.safetensors"))}


def fetch(address: str, key: str) -> Path:
    """Returns the policy file that an address means. It is only to be read."""
    if address.startswith(PRETRAINED):
        shipped = pretrained_policies()
        if (game := address.removeprefix(PRETRAINED).lower()) not in shipped:
            raise ConfigError(
                f"{key}={printable(address)} does not come with the package. Choose from "
                f"{', '.join(PRETRAINED + name for name in shipped)}."
            )
        return shipped[game]
    if not (match := HUB_ADDRESS.fullmatch(address)) or ".." in address:
        raise ConfigError(
            f"{key}={printable(address)} is no address of a policy. For one on the Hugging Face "
            "Hub, write hf://OWNER/NAME or hf://OWNER/NAME@REVISION."
        )
    return _download(match[1], match[2], f"{key}={address}")


def _download(repository: str, revision: str | None, typed: str) -> Path:
    """Takes the one file, which is data. Whatever else the repository holds is never fetched."""
    require_extra("hub", typed)
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(
            hf_hub_download(repository, LATEST_POLICY, revision=revision, library_name=LIBRARY)
        )
    except Exception as error:  # its HTTP client's errors share no base with its own
        reasons = {
            errors.GatedRepoError: "that repository is gated. Ask for access on its page, and "
            "log in with `hf auth login`.",
            errors.RepositoryNotFoundError: "the Hub has no such repository. Check the name, or "
            "for a private one, log in with `hf auth login`.",
            errors.RevisionNotFoundError: "that repository has no such branch, tag or commit.",
            errors.LocalEntryNotFoundError: "the Hub cannot be reached, and its cache lacks this "
            "policy. Check the connection, HF_ENDPOINT and HF_HUB_OFFLINE.",
            errors.EntryNotFoundError: f"that repository has no {LATEST_POLICY}. Only those from "
            "`dqn export card=true` can be loaded.",
        }
        known = (reason for kind, reason in reasons.items() if isinstance(error, kind))
        reason = next(known, f"the download failed. {printable(explain(error))}")
        raise DqnError(f"{typed}: {reason}") from error


def results_folder(policy: Path) -> Path:
    """Where a command writes by default: beside the policy, if that folder is the user's to fill.

    The Hub's cache and the package are not. Nor is a card's folder, since all in it gets uploaded.
    """
    folder = policy.parent
    if folder.match("models--*/snapshots/*"):
        name = folder.parents[1].name.removeprefix("models--")
    elif folder.resolve().is_relative_to(PACKAGE.resolve()):
        name = policy.stem
    elif _has_card(folder):
        name = folder.resolve().name
    else:
        return folder
    return (OUTPUTS / "published" / name).absolute()


def _has_card(folder: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return bool(json.loads((folder / CONFIG).read_bytes())["library_name"] == LIBRARY)
    return False
